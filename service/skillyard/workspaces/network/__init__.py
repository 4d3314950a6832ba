"""A container's network: its policy, its secrets, and the proxy that enforces them."""
