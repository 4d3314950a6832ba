from collections.abc import Callable, Sequence
from contextlib import aclosing
from typing import Any

from skillyard.client.aio.containers import AsyncContainer
from skillyard.client.aio.files import AsyncFiles
from skillyard.client.aio.transport import AsyncResource, notify
from skillyard.client.disk import Paths
from skillyard.client.errors import ConnectionFailed, RunFailed
from skillyard.client.requests import SkillList, network_policy, shell_tool, shell_tool_in
from skillyard.client.types.base import Deleted, Json
from skillyard.client.types.responses import Response
from skillyard.client.wire import given, route
from skillyard.errors import InvalidRequest

_ENDINGS = ("response.completed", "response.incomplete", "response.failed")

OnEvent = Callable[[Json], object]


class AsyncResponses(AsyncResource):
    async def run(
        self,
        prompt: str | Sequence[Json],
        *,
        model: str | None = None,
        instructions: str | None = None,
        skills: SkillList = (),
        files: Paths = (),
        container: AsyncContainer | str | None = None,
        image: str | None = None,
        allow_domains: Sequence[str] = (),
        secrets: Sequence[Json] = (),
        tools: Sequence[Json] = (),
        store: bool | None = None,
        previous: str | None = None,
        background: bool = False,
        on_text: Callable[[str], object] | None = None,
        on_event: OnEvent | None = None,
        check: bool = True,
        **fields: Any,
    ) -> Response:
        """Give a model a container and a task, and wait for the end, unless it is to go on in the `background`.

        `files` are local files and folders, `tools` come beside the shell, `previous` is a stored response's id, and
        further keywords are fields of the request. With `check`, any end but `completed` raises `RunFailed`.
        """

        async def tell(event: Json) -> None:
            await notify(on_event, event)
            if event["type"] == "response.output_text.delta":
                await notify(on_text, event["delta"])

        if container and (skills or files or image or allow_domains or secrets):
            message = "A run uses a `container` as it is. Give skills, files, an image and a network to the container."
            raise InvalidRequest(message, code="conflicting_fields")
        if store is None and (previous or background):
            store = True
        async with AsyncFiles(self._http).for_run(files, keep=bool(store)) as file_ids:
            if container:
                shell = shell_tool_in(container if isinstance(container, str) else container.id)
            else:
                policy = network_policy(allow_domains, secrets)
                shell = shell_tool(skills=skills, image=image, policy=policy, file_ids=file_ids)
            request = given(
                model=model,
                instructions=instructions,
                input=prompt,
                tools=[shell, *tools],
                store=store,
                previous_response_id=previous,
                background=background or None,
                **fields,
            )
            response = await self.create(request, on_event=tell if on_text or on_event else None)
        if check and response.status not in ("completed", "queued", "in_progress"):
            raise RunFailed(response)
        return response

    async def create(self, request: Json, *, on_event: OnEvent | None = None) -> Response:
        """Send a request of the Responses API as it is. `on_event` gets each event of its stream, to the end."""
        if on_event is None:
            return await self._http.post(Response, "/responses", request)
        return await self._follow(request, on_event)

    async def get(self, response_id: str) -> Response:
        return await self._http.get(Response, route("responses", response_id))

    async def wait(self, response_id: str, *, on_event: OnEvent | None = None) -> Response:
        """Follow a background response to its end, whichever that is."""
        async with aclosing(self._http.events("GET", route("responses", response_id), stream=True)) as events:
            async for event in events:
                await notify(on_event, event)
        response = await self.get(response_id)
        if response.status in ("queued", "in_progress"):
            raise ConnectionFailed("The connection closed before the run had ended.")
        return response

    async def cancel(self, response_id: str) -> Response:
        return await self._http.post(Response, route("responses", response_id, "cancel"))

    async def delete(self, response_id: str) -> Deleted:
        return await self._http.delete(Deleted, route("responses", response_id))

    async def _follow(self, request: Json, on_event: OnEvent) -> Response:
        response = None
        async with aclosing(self._http.events("POST", "/responses", request | {"stream": True})) as events:
            async for event in events:
                await notify(on_event, event)
                if event["type"] in _ENDINGS:
                    response = self._http.parse(Response, event["response"])
        if response is None:
            raise ConnectionFailed("The connection closed before the run had ended.")
        return response
