"""The client for asyncio. `./run client` generates `sync` from these files."""
