"""The command line. It imports the server only when it serves."""
