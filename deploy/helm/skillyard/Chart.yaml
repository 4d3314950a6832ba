apiVersion: v2
name: skillyard
description: Gives any language model a computer and a library of skills
version: 0.1.1
appVersion: "0.1.1"
kubeVersion: ">=1.30.0-0"
