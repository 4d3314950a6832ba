"""Uploaded files, waiting to be given to a container or a run."""
