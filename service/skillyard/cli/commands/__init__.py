"""One module for each top-level command, which it offers as `command`."""
