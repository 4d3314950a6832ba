"""Containers: lifecycle, the load step, capture, tables."""
