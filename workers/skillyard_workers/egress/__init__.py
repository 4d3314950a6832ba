"""The policy proxy: a container's only door to the network."""
