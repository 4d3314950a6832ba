"""The archive format of docs/archive.md. Nothing here needs a server."""
