"""The REST API: parse, authorize, call one operation, render."""
