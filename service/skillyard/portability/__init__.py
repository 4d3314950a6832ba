"""Sessions that leave the server: export, verify, import, erase."""
