# Generated from ../aio/client.py by `./run client`. Do not edit.
import warnings
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Self

from skillyard.client.settings import find_server
from skillyard.client.sync.artifacts import Artifacts
from skillyard.client.sync.containers import Containers
from skillyard.client.sync.evals import Evals
from skillyard.client.sync.feeds import Feeds
from skillyard.client.sync.files import Files
from skillyard.client.sync.keys import Keys
from skillyard.client.sync.responses import Responses
from skillyard.client.sync.secrets import Secrets
from skillyard.client.sync.sessions import Sessions
from skillyard.client.sync.skills import Skills
from skillyard.client.sync.transport import Transport
from skillyard.client.sync.usage import Usage
from skillyard.client.sync.webhooks import Webhooks
from skillyard.client.types.base import Notice

if TYPE_CHECKING:
    import openai


class Client:
    """A connection to a Skillyard server, as one key.

    `base_url` and `api_key` default to SKILLYARD_URL and SKILLYARD_API_KEY. `timeout` is the seconds to wait for the
    next bytes of a reply. `on_warning` is told what the server ignored or the client left out; by default that is a
    Python warning.
    """

    def __init__(
        self,
        base_url: str | None = None,
        api_key: str | None = None,
        *,
        timeout: float | None = None,
        max_retries: int = 2,
        on_warning: Callable[[Notice], object] | None = None,
    ) -> None:
        self.base_url, self._key = find_server(base_url, api_key)
        self._timeout, self._max_retries = timeout, max_retries
        self._http = http = Transport(
            self.base_url, self._key, timeout=timeout, max_retries=max_retries, warn=on_warning or _warn
        )
        self.artifacts = Artifacts(http)
        self.containers = Containers(http)
        self.evals = Evals(http)
        self.feeds = Feeds(http)
        self.files = Files(http)
        self.keys = Keys(http)
        self.responses = Responses(http)
        self.secrets = Secrets(http)
        self.sessions = Sessions(http)
        self.skills = Skills(http)
        self.usage = Usage(http)
        self.webhooks = Webhooks(http)
        self.run = self.responses.run

    @cached_property
    def openai(self) -> "openai.OpenAI":
        """OpenAI's own client for this server and key."""
        import openai

        return openai.OpenAI(
            base_url=f"{self.base_url}/v1", api_key=self._key, timeout=self._timeout, max_retries=self._max_retries
        )

    def close(self) -> None:
        self._http.close()
        if "openai" in vars(self):
            self.openai.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _warn(notice: Notice) -> None:
    warnings.warn(notice.message, stacklevel=2)
