"""The Python client. `aio` is its source, `sync` is generated from that, and the other modules serve both."""
