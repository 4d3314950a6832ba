import warnings
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Self

from skillyard.client.aio.artifacts import AsyncArtifacts
from skillyard.client.aio.containers import AsyncContainers
from skillyard.client.aio.evals import AsyncEvals
from skillyard.client.aio.feeds import AsyncFeeds
from skillyard.client.aio.files import AsyncFiles
from skillyard.client.aio.keys import AsyncKeys
from skillyard.client.aio.responses import AsyncResponses
from skillyard.client.aio.secrets import AsyncSecrets
from skillyard.client.aio.sessions import AsyncSessions
from skillyard.client.aio.skills import AsyncSkills
from skillyard.client.aio.transport import AsyncTransport
from skillyard.client.aio.usage import AsyncUsage
from skillyard.client.aio.webhooks import AsyncWebhooks
from skillyard.client.settings import find_server
from skillyard.client.types.base import Notice

if TYPE_CHECKING:
    import openai


class AsyncClient:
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
        self._http = http = AsyncTransport(
            self.base_url, self._key, timeout=timeout, max_retries=max_retries, warn=on_warning or _warn
        )
        self.artifacts = AsyncArtifacts(http)
        self.containers = AsyncContainers(http)
        self.evals = AsyncEvals(http)
        self.feeds = AsyncFeeds(http)
        self.files = AsyncFiles(http)
        self.keys = AsyncKeys(http)
        self.responses = AsyncResponses(http)
        self.secrets = AsyncSecrets(http)
        self.sessions = AsyncSessions(http)
        self.skills = AsyncSkills(http)
        self.usage = AsyncUsage(http)
        self.webhooks = AsyncWebhooks(http)
        self.run = self.responses.run

    @cached_property
    def openai(self) -> "openai.AsyncOpenAI":
        """OpenAI's own client for this server and key."""
        import openai

        return openai.AsyncOpenAI(
            base_url=f"{self.base_url}/v1", api_key=self._key, timeout=self._timeout, max_retries=self._max_retries
        )

    async def aclose(self) -> None:
        await self._http.aclose()
        if "openai" in vars(self):
            await self.openai.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


def _warn(notice: Notice) -> None:
    warnings.warn(notice.message, stacklevel=2)
