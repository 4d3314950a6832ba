"""Settings to objects, start and stop, background jobs."""
