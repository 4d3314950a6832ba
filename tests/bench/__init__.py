"""`./run bench`: each target beside its baseline. docs/performance.md gives the method."""
