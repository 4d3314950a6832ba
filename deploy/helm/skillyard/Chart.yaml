apiVersion: v2
name: skillyard
description: Gives any language model a computer and a library of skills
version: 0.2.0
appVersion: "0.2.0"
kubeVersion: ">=1.30.0-0"
