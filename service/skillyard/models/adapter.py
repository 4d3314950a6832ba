"""A model on an upstream: writes the request, reads the reply, and tries again when that is safe."""

import asyncio
import contextlib
import hashlib
from collections.abc import AsyncGenerator, Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from cachetools import LRUCache
from msgspec.structs import replace

from skillyard.errors import InvalidRequest, SkillyardError, UpstreamFailed
from skillyard.fairness import compute
from skillyard.models import discovery, fitting, tokens
from skillyard.models.connection import UNEXPECTED_JSON, Connection
from skillyard.models.model import ImageLimits
from skillyard.models.partial_reply import PartialReply
from skillyard.models.profiles import Api, Profile
from skillyard.models.prompt import Message, Prompt
from skillyard.models.protocols import anthropic, chat, responses
from skillyard.models.protocols.wire import Json, Reader, Target, UpstreamError, given
from skillyard.models.remedies import Remedy, remedies
from skillyard.models.reply import Delta, Listener, Reply, Usage
from skillyard.models.retries import Backoff
from skillyard.models.settings import Route
from skillyard.models.upstream_errors import reason_of, translate_error

_PROTOCOLS: dict[Api, tuple[Callable[[Prompt, Target], Json], Callable[[PartialReply], Reader]]] = {
    "chat": (chat.request, chat.Reader),
    "responses": (responses.request, responses.Reader),
    "anthropic": (anthropic.request, anthropic.Reader),
}
_DISCOVERY = {"anthropic": discovery.anthropic, "ollama": discovery.ollama}
_MAX_REMEDIES = 8


@dataclass
class Learned:
    """What an upstream has shown of one model. `fields` are those of its profile. Runs share this."""

    fields: dict[str, Any] = field(default_factory=dict)
    replied: bool = False
    discovered: bool = False


class _Relay:
    """Passes deltas to the listener, if there is one, and remembers whether it has."""

    def __init__(self, listen: Listener | None) -> None:
        self.started = False
        self._listen = listen

    async def send(self, deltas: list[Delta]) -> None:
        if self._listen:
            for delta in deltas:
                self.started = True
                await self._listen(delta)


class Adapter:
    """One run's `Model`. `void_seals` holds the hashes of seals that their issuer has refused."""

    def __init__(
        self,
        name: str,
        route: Route,
        connection: Connection,
        learned: Learned,
        void_seals: LRUCache[int, None],
        retries: int | None,
    ) -> None:
        self.name = name
        self.route = route
        self.connection = connection
        self.learned = learned
        self._void_seals = void_seals
        self._retries = retries
        self.upstream_model = route.upstream_model or name
        self._explicit = connection.upstream.explicit() | given(context_window=route.context, vision=route.vision)
        self._for_run: dict[str, Any] = {}
        self._target = Target(model=self.upstream_model)

    @property
    def profile(self) -> Profile:
        return self._profile_with([])

    @property
    def issuer(self) -> str:
        return self._issuer(self.profile)

    @property
    def context_window(self) -> int | None:
        return self.profile.context_window

    @property
    def vision(self) -> bool | None:
        return self.profile.vision

    @property
    def image_limits(self) -> ImageLimits:
        return self.profile.image_limits

    @property
    def formats_with_tools(self) -> bool:
        return self.profile.formats_with_tools

    @property
    def truncates(self) -> bool | None:
        return self.profile.truncates

    async def discover(self) -> None:
        learned, source = self.learned, self.connection.profile.discovery
        if source is None or learned.discovered:
            return
        # A gateway may not pass these routes on, and calls work without them.
        with contextlib.suppress(UpstreamError, UpstreamFailed, *UNEXPECTED_JSON):
            learned.fields |= await _DISCOVERY[source](self.connection, self.upstream_model)
        # Ollama knows the window only once a call has loaded the model.
        learned.discovered = learned.replied or "context_window" in learned.fields

    def check(self, prompt: Prompt) -> None:
        self._refuse_unseen_image(prompt)
        write, _ = _PROTOCOLS[self.profile.api]
        write(replace(prompt, messages=()), Target(model=self.upstream_model, profile=self.profile))

    async def reply(self, prompt: Prompt, listen: Listener | None = None) -> Reply:
        await self.discover()
        self._refuse_unseen_image(prompt)
        if self._void_seals:
            prompt = fitting.without_seals(prompt, self._void_seals)
        relay, backoff = _Relay(listen), Backoff(self._retries)
        applied: list[Remedy] = []
        first_protocols_error: SkillyardError | None = None
        while True:
            profile = self._profile_with(applied)
            sent, warnings = await compute(
                len(prompt.messages), fitting.fit, prompt, profile, self.route.max_output_tokens
            )
            try:
                reply = await self._attempt(sent, profile, relay)
                break
            except UpstreamError as report:
                error = translate_error(report, self.connection.name, self.upstream_model, self.connection.secrets)
                reason = reason_of(report)
            except UpstreamFailed as failure:
                error, reason = failure, ""
            if relay.started:
                raise error
            remedy = self._untried(remedies(error, reason, sent, profile), applied)
            if remedy and "apis" in remedy.changes:
                if first_protocols_error:
                    raise first_protocols_error
                first_protocols_error = error
            if remedy:
                applied.append(remedy)
            elif (wait := backoff.after(error)) is None:
                raise error
            else:
                await asyncio.sleep(wait)
        self._remember(applied, sent)
        self.learned.fields |= given(reasoning_field=chat.reasoning_field(reply.content))
        usage = reply.usage if reply.usage.input_tokens else _estimate_usage(sent, reply)
        return replace(reply, usage=usage, warnings=(*warnings, *reply.warnings))

    def _refuse_unseen_image(self, prompt: Prompt) -> None:
        """Ollama would drop the image and answer anyway. A server that has refused images can speak for itself."""
        stated = self.route.vision is not None or self.connection.profile.discovery
        if stated and self.vision is False and fitting.needs_vision(prompt):
            source = "its `vision` setting is false" if self.route.vision is False else "its server says so"
            raise InvalidRequest(
                f"The model {self.name!r} cannot see images: {source}. Use another model, or attach the image as a "
                "file for the shell.",
                code="images_unsupported",
                param="input",
            )

    def _profile_with(self, applied: list[Remedy]) -> Profile:
        """Later sources win: the table, what was learned, this call's remedies, and last the operator's settings."""
        trial = {name: value for remedy in applied for name, value in remedy.changes.items()}
        return replace(self.connection.profile, **self.learned.fields | self._for_run | trial | self._explicit)

    def _issuer(self, profile: Profile) -> str:
        digest = hashlib.sha256(f"{self.connection.base_url} {self.upstream_model}".encode()).hexdigest()
        return f"{profile.api}:{digest[:16]}"

    def _untried(self, offered: Iterable[Remedy], applied: list[Remedy]) -> Remedy | None:
        """The first remedy that would change something. None can if it is about an explicit setting."""
        current = self._profile_with(applied)
        untried = (remedy for remedy in offered if len(applied) < _MAX_REMEDIES and remedy not in applied)
        return next((remedy for remedy in untried if self._profile_with([*applied, remedy]) != current), None)

    def _remember(self, applied: list[Remedy], sent: Prompt) -> None:
        """Keep what made a call succeed."""
        self.learned.replied = True
        for remedy in applied:
            if remedy.scope != "call":
                (self._for_run if remedy.scope == "run" else self.learned.fields).update(remedy.changes)
            if "takes_seals" in remedy.changes:
                # Later seals are bound to a prompt without these, so these must stay out, and only these.
                self._void_seals.update(dict.fromkeys(fitting.seals_in(sent)))
        if fitting.images_in(fitting.unanswered(sent)):
            self.learned.fields.setdefault("vision", True)

    async def _attempt(self, prompt: Prompt, profile: Profile, relay: _Relay) -> Reply:
        partial = PartialReply(prompt, self._issuer(profile))
        async with contextlib.aclosing(self._exchange(prompt, profile, partial)) as progress:
            async for deltas in progress:
                await relay.send(deltas)
        if partial.stop is None:
            raise UpstreamFailed(
                f"The upstream {self.connection.name!r} ended its stream before the reply was complete.",
                code="upstream_interrupted",
            )
        reply = partial.reply()
        await relay.send(partial.take_deltas())
        return reply

    async def _exchange(self, prompt: Prompt, profile: Profile, partial: PartialReply) -> AsyncGenerator[list[Delta]]:
        """Streams even without a listener, so that the time limit is on silence and not on the whole reply."""
        if profile != self._target.profile or not self._target.issuer:
            # A new target has an empty cache, as it must: the same history may be encoded differently now.
            issuer = self._issuer(profile) if profile.takes_seals else None
            self._target = Target(model=self.upstream_model, issuer=issuer, stream=profile.stream, profile=profile)
        write, make_reader = _PROTOCOLS[profile.api]
        body = self.route.extra_body | await compute(len(prompt.messages), write, prompt, self._target)
        reader = make_reader(partial)
        try:
            async with contextlib.aclosing(self.connection.exchange(profile.api, body, reader)) as progress:
                async for _ in progress:
                    yield partial.take_deltas()
        except UNEXPECTED_JSON as error:
            raise UpstreamFailed(
                f"The reply of the upstream {self.connection.name!r} is not in the {profile.api!r} protocol. "
                "Check its base URL and `api`.",
                code="upstream_malformed",
                retry=False,
            ) from error


def _estimate_usage(prompt: Prompt, reply: Reply) -> Usage:
    written = tokens.estimate_message(Message("assistant", reply.content))
    return Usage(input_tokens=tokens.estimate(prompt), output_tokens=written)
