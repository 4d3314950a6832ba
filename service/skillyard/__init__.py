"""Skillyard gives any language model a computer and a library of skills.

The client's classes are imported on first use, since every command imports this file.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["AsyncClient", "AsyncContainer", "Client", "Container"]

_MODULES = {
    "AsyncClient": "aio.client",
    "AsyncContainer": "aio.containers",
    "Client": "sync.client",
    "Container": "sync.containers",
}

if TYPE_CHECKING:
    from skillyard.client.aio.client import AsyncClient
    from skillyard.client.aio.containers import AsyncContainer
    from skillyard.client.sync.client import Client
    from skillyard.client.sync.containers import Container
else:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'skillyard' has no attribute {name!r}")
        return getattr(import_module(f"skillyard.client.{_MODULES[name]}"), name)
