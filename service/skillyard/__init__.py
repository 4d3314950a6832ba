"""Skillyard gives any language model a computer and a library of skills."""
