"""One module for each resource under /v1, which it offers as `router`."""
