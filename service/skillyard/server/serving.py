"""Start, serve, drain and stop."""

import asyncio
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager, suppress

import structlog
import uvicorn

from skillyard.errors import InvalidRequest, Unavailable
from skillyard.fairness import FairExecutor
from skillyard.projects.settings import ProjectSettings
from skillyard.server import logs, memory, periodic
from skillyard.server.app import build_app
from skillyard.server.configuration import Configuration
from skillyard.server.requests import OpenRequests
from skillyard.server.settings import ServerSettings
from skillyard.server.wiring import Wiring, wire
from skillyard.storage.settings import StorageSettings

# These threads mostly wait for a disk or for S3, so their number does not depend on the cores.
_THREADS = 64
# How long a thread that computes keeps the others waiting. A command waits so about a hundred times, and Python's own
# 5 ms would make that half a second.
_SWITCH_SECONDS = 0.0001
# After the drain, how long requests have to send their errors before their connections are dropped.
_LAST_REPLY_SECONDS = 15

log = structlog.get_logger()


def serve(configuration: Configuration) -> None:
    memory.share_one_heap()
    sys.setswitchinterval(_SWITCH_SECONDS)
    logs.configure(configuration[ServerSettings])
    _require_shared_storage(configuration)
    if sys.platform == "win32":
        asyncio.run(_serve(configuration))
    else:
        import uvloop

        _raise_open_file_limit()
        uvloop.run(_serve(configuration))


async def _serve(configuration: Configuration) -> None:
    settings = configuration[ServerSettings]
    asyncio.get_running_loop().set_default_executor(FairExecutor(_THREADS, "work"))
    async with AsyncExitStack() as stack:
        listener = stack.enter_context(_listen(settings))
        port = listener.getsockname()[1]
        wiring = await wire(configuration, stack, port)
        requests = OpenRequests()
        config = uvicorn.Config(
            build_app(wiring, settings, requests),
            interface="asgi3",
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_keep_alive=75,  # Longer than clients and load balancers keep a connection, so they close first.
        )
        server = _Server(config)
        memory.freeze()
        await stack.enter_async_context(periodic.running(wiring.schedule))
        with _stop_signal() as stop:
            serving = asyncio.create_task(server.serve([listener]))
            serving.add_done_callback(lambda _: stop.set())
            host = f"[{settings.host}]" if ":" in settings.host else settings.host
            print(f"Skillyard is listening on http://{host}:{port}", flush=True)
            await stop.wait()
        await _drain(wiring, server, serving, settings.drain_seconds)
        if not serving.done():
            # A load that is waiting for a build goes on without it.
            await wiring.services.builds.close()
            # Runs next: their own errors say what they had done, and their streams end with `response.failed`.
            await wiring.services.runs.scheduler.close()
            await asyncio.wait([serving], timeout=0.5)
            requests.stop()
        await serving


async def _drain(wiring: Wiring, server: uvicorn.Server, serving: asyncio.Task[None], seconds: float) -> None:
    """Let runs finish while requests are still answered, then stop listening. Both share the `seconds`."""
    log.info("draining")
    wiring.draining = True
    loop = asyncio.get_running_loop()
    deadline = loop.time() + seconds
    with suppress(TimeoutError):
        async with asyncio.timeout_at(deadline):
            try:
                await wiring.services.runs.scheduler.drain()
            except Exception:
                log.exception("drain failed")
    seconds_left = max(1, round(deadline - loop.time()))
    server.config.timeout_graceful_shutdown = seconds_left + _LAST_REPLY_SECONDS
    server.should_exit = True
    await asyncio.wait([serving], timeout=seconds_left)


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # Uvicorn would stop listening at once, before the drain.


@contextmanager
def _stop_signal() -> Iterator[asyncio.Event]:
    """Set by SIGTERM or Ctrl-C. A second one ends the process at once."""
    stop, loop = asyncio.Event(), asyncio.get_running_loop()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set))
    yield stop
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.SIG_DFL)


def _listen(settings: ServerSettings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except OSError as error:
        raise Unavailable(
            f"Cannot listen on {settings.host}:{settings.port}: {error.strerror}. Choose another --host or --port.",
            code="cannot_listen",
        ) from error


def _require_shared_storage(configuration: Configuration) -> None:
    stores = configuration[StorageSettings]
    needed = {
        "SKILLYARD_DATABASE_URL": stores.database_url,
        "SKILLYARD_BLOB_URL": stores.blob_url,
        "SKILLYARD_API_KEY": configuration[ProjectSettings].api_key,
    }
    missing = [name for name, value in needed.items() if not value]
    if configuration[ServerSettings].replicas > 1 and missing:
        raise InvalidRequest(
            f"Several replicas cannot share what is in one data folder. Set {' and '.join(missing)}.",
            code="invalid_setting",
        )


def _raise_open_file_limit() -> None:
    """Each running container holds a few file descriptors, and the usual soft limit is 1,024."""
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65536)), hard))
