"""All that the client raises. A refusal has the class that the server raised it with.

SkillyardError
├── InvalidRequest, Unauthenticated, Forbidden, NotFound, Conflict, TooLarge, RateLimited, UpstreamFailed
├── Unavailable
│   └── ConnectionFailed
├── Damaged
└── CommandFailed, RunFailed, PublishFailed
"""

from collections.abc import Sequence

from skillyard.client.types.containers import CommandOutput, ExecResult
from skillyard.client.types.responses import Response
from skillyard.client.types.skills import Outcome
from skillyard.errors import (
    Conflict,
    Damaged,
    Forbidden,
    InvalidRequest,
    NotFound,
    RateLimited,
    SkillyardError,
    TooLarge,
    Unauthenticated,
    Unavailable,
    UpstreamFailed,
)

__all__ = [
    "CommandFailed",
    "Conflict",
    "ConnectionFailed",
    "Damaged",
    "Forbidden",
    "InvalidRequest",
    "NotFound",
    "PublishFailed",
    "RateLimited",
    "RunFailed",
    "SkillyardError",
    "TooLarge",
    "Unauthenticated",
    "Unavailable",
    "UpstreamFailed",
]

_STDERR_SHOWN = 2000


class ConnectionFailed(Unavailable):
    """The server could not be reached, or its reply broke off."""

    def __init__(self, message: str) -> None:
        super().__init__(message, code="connection_failed")


class CommandFailed(SkillyardError):
    """A command did not exit with 0."""

    def __init__(self, result: ExecResult, output: CommandOutput) -> None:
        code = output.outcome.exit_code
        how = f"did not exit ({output.ending or result.status})" if code is None else f"exited with {code}"
        super().__init__(f"The command {how}.\n{output.stderr[-_STDERR_SHOWN:]}".rstrip(), code="command_failed")
        self.result = result


class RunFailed(SkillyardError):
    """A response ended as `failed`, `incomplete` or `cancelled`."""

    def __init__(self, response: Response) -> None:
        reason = f": {response.incomplete_details.reason}" if response.incomplete_details else ""
        message = response.error.message if response.error else f"The response is {response.status}{reason}."
        super().__init__(message, code="run_failed")
        self.response = response


class PublishFailed(SkillyardError):
    """Some skills could not be published or built. The others were."""

    def __init__(self, outcomes: Sequence[Outcome]) -> None:
        failed = (each for each in outcomes if each.failed)
        lines = (f"{each.path}: {each.build.error if each.build else each.message}" for each in failed)
        super().__init__("\n".join(lines), code="publish_failed")
        self.outcomes = outcomes
