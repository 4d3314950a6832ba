"""Small tasks for a real model, with mechanical checks."""
