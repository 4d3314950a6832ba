"""The commands behind the shell functions. They run in the container, on any Python from 3.8, and import nothing of
Skillyard's.
"""

from pathlib import Path

from skillyard_workers.channel.messages import File
from skillyard_workers.guest.layout import BIN


def _program(name: str, interpreter: str) -> File:
    source = Path(__file__).with_name(f"{name.replace('-', '_')}.py").read_text()
    return File(name, f"#!{interpreter}\n{source}".encode(), executable=True)


# `view-file` takes the Python that commands get, so that it finds packages that they or a skill have added.
PROGRAMS = [
    _program("find-skills", f"{BIN}/python3 -IS"),
    _program("read-skill", f"{BIN}/python3 -IS"),
    _program("view-file", "/usr/bin/env python3"),
]
