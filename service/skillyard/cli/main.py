"""The `skillyard` command."""

import atexit
import gc
import importlib
import pkgutil
import sys
from typing import Any

import click

from skillyard.cli import commands
from skillyard.cli.output import Failure, plain
from skillyard.errors import SkillyardError
from skillyard.startup import lasting_imports


class _Commands(click.Group):
    """Imports a command only when it is asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name for module in pkgutil.iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        with lasting_imports():
            command: click.Command = importlib.import_module(f"{commands.__name__}.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except SkillyardError as error:
            raise Failure(error.message, status=error.status) from error
        except click.UsageError as error:
            message = error.format_message()
            if plain(message) != message:  # It quotes a file name that the shell filled in.
                raise click.UsageError(plain(message), error.ctx) from error
            raise
        except UnicodeEncodeError as error:
            # The text itself is not shown, since it may be a whole request with a secret in it.
            if error.encoding != "utf-8":
                raise Failure(f"Some text cannot be written as {error.encoding}. Set PYTHONUTF8=1.") from error
            raise Failure("An argument, a file's name or the input is not UTF-8 text.") from error
        except BrokenPipeError:
            raise  # Click ends quietly on this one, as `head` expects.
        except OSError as error:
            raise Failure(f"{error.filename}: {error.strerror}." if error.filename else f"{error}.") from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="skillyard")
def skillyard() -> None:
    """Skillyard gives any language model a computer and a library of skills.

    Exit codes: 0 done, 1 failed, 2 bad usage, 3 not found, 4 key refused, 5 server or storage unavailable.
    """


def main() -> None:
    # httpx imports its own command line if it can, and with it Rich and Pygments.
    sys.modules["httpx._main"] = None  # type: ignore[assignment]
    atexit.register(gc.freeze)  # Otherwise Python ends by scanning every object, which can take a second.
    skillyard(prog_name="skillyard")
