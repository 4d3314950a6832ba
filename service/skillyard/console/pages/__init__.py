"""Handlers: each calls the operation that the API calls, and renders what it returns."""
