"""Skillyard gives any language model a computer and a library of skills.

`Client` and `AsyncClient` talk to a server. They are imported on first use, since every command imports this file.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["AsyncClient", "Client"]

if TYPE_CHECKING:
    from skillyard.client.aio.client import AsyncClient
    from skillyard.client.sync.client import Client
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'skillyard' has no attribute {name!r}")
        return getattr(import_module(f"skillyard.client.{'sync' if name == 'Client' else 'aio'}.client"), name)
