"""`find-skills`, for a call that the server has not answered. See `workspaces/library.py`."""

import sys

if __name__ == "__main__":
    sys.exit(
        "find-skills works only at the start of a command, with plain words: find-skills 'merge invoices'\n"
        "In a Python cell, make it the whole cell: !find-skills 'merge invoices'"
    )
