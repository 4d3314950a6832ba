"""Read-only URLs from which coding agents install a project's skills."""
