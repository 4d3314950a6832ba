"""Blobs as lists of shared chunks, which are stored together in packs. docs/formats.md has the invariants."""
