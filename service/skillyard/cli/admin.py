"""Commands that work on an installation directly, with the server's settings."""

from collections.abc import Awaitable, Callable
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import click

from skillyard.cli.output import Failure
from skillyard.startup import lasting_imports

if TYPE_CHECKING:
    from skillyard.server.configuration import Configuration
    from skillyard.storage.storage import Storage

T = TypeVar("T")

_SETTING_FLAGS = ("data_dir", "host", "port")


def settings_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command `--data-dir` and `--config`."""
    data_dir = click.option(
        "--data-dir", type=click.Path(file_okay=False), help="The data folder. Default: ./skillyard-data."
    )
    config = click.option(
        "--config",
        type=click.Path(dir_okay=False, path_type=Path),
        envvar="SKILLYARD_CONFIG",
        show_envvar=True,
        help="The settings file. Default: ./skillyard.toml, if there is one.",
    )
    return data_dir(config(command))


def with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the `settings_options`, and the `Configuration` as its first argument."""

    @settings_options
    @wraps(command)
    def configured(config: Path | None, **arguments: Any) -> None:
        with lasting_imports():
            from skillyard.server.configuration import load

        flags = {name: arguments.pop(name, None) for name in _SETTING_FLAGS}
        command(load(flags, file=config), **arguments)

    return configured


def on_storage(
    configuration: "Configuration",
    work: Callable[["Storage"], Awaitable[T]],
    mode: Literal["read", "write", "create"] = "read",
) -> T:
    """Open the installation, which a server may be using, and run `work` on it.

    `write` first upgrades an earlier release's catalog, and `create` also makes the installation if there is none.
    """
    with lasting_imports():
        import asyncio

        from sqlalchemy.exc import DatabaseError

        from skillyard.storage.reading import read_storage
        from skillyard.storage.settings import StorageSettings
        from skillyard.storage.storage import open_storage

    settings = configuration[StorageSettings]
    if not (mode == "create" or settings.database_url or (settings.data_dir / "catalog.db").exists()):
        raise Failure(f"{settings.data_dir} is not a Skillyard data folder. Name one with --data-dir.", status=404)

    async def main() -> T:
        if mode == "read":
            async with read_storage(settings) as storage:
                return await work(storage)
        with open_storage(settings) as storage:
            return await work(storage)

    try:
        return asyncio.run(main())
    except DatabaseError as error:
        if not getattr(error.orig, "sqlite_errorname", "").startswith(("SQLITE_NOTADB", "SQLITE_CORRUPT")):
            raise
        raise Failure(
            f"The catalog in {settings.data_dir} is damaged ({error.orig}). Restore it from a back-up.", status=503
        ) from error
