"""Evaluations: running a skill's test cases against a baseline, and grading them."""
