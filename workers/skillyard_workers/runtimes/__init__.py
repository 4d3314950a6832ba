"""The ways to start a container, behind one small protocol."""
