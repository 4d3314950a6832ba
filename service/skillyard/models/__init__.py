"""One adapter for each upstream protocol."""
