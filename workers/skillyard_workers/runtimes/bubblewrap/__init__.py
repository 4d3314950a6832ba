"""Sandboxes made of Linux namespaces by bubblewrap, with no daemon and no image needed."""
