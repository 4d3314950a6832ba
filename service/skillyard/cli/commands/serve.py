from typing import TYPE_CHECKING

import click

from skillyard.cli.admin import with_settings
from skillyard.startup import lasting_imports

if TYPE_CHECKING:
    from skillyard.server.configuration import Configuration


@click.command("serve")
@click.option("--host", help="The address to listen on. Default: 127.0.0.1.")
@click.option("--port", type=int, help="The port to listen on. Default: 8420.")
@with_settings
def command(configuration: "Configuration") -> None:
    """Start the service.

    Settings come from flags, then SKILLYARD_* variables, then skillyard.toml.
    """
    with lasting_imports():
        from skillyard.server.serving import serve

    serve(configuration)
