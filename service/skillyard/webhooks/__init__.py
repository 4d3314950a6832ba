"""Signed requests that tell an application when a background response has ended."""
