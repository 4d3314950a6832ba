"""Skill packages: reading, front matter, versions."""
