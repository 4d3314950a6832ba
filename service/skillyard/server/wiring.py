"""Builds a server's objects from its settings. Each step uses only the steps before it, and they close in reverse."""

import asyncio
import socket
import sys
from contextlib import AsyncExitStack
from dataclasses import dataclass

import sqlalchemy as sa
import structlog
from filelock import FileLock, Timeout
from prometheus_client import Gauge

from skillyard.api.services import Services
from skillyard.errors import Conflict, InvalidRequest, SkillyardError
from skillyard.evals.context import EvalDependencies
from skillyard.evals.service import Evaluations
from skillyard.evals.settings import EvalSettings
from skillyard.feeds.service import Feeds
from skillyard.files.files import Files
from skillyard.files.links import Links
from skillyard.files.settings import FileSettings
from skillyard.models.routing import Models
from skillyard.models.settings import ModelSettings
from skillyard.portability.erasure import Eraser
from skillyard.portability.exports import Exports
from skillyard.portability.imports import Imports
from skillyard.portability.pruning import Pruner
from skillyard.portability.settings import ArchiveSettings
from skillyard.projects.admission import Admission
from skillyard.projects.budget import Budgets
from skillyard.projects.cipher import Cipher, stored_key
from skillyard.projects.erasures import Erasures
from skillyard.projects.keys import Keys, new_secret
from skillyard.projects.quotas import Quotas
from skillyard.projects.retries import KEY_SECONDS, Attempts, ResultCache
from skillyard.projects.secret_settings import SecretSettings
from skillyard.projects.secrets import Secrets
from skillyard.projects.settings import ProjectSettings
from skillyard.projects.usage import UsageReports
from skillyard.runs.conversations import Conversations
from skillyard.runs.dependencies import Dependencies
from skillyard.runs.service import Runs
from skillyard.runs.settings import RunSettings
from skillyard.runs.tools.shell_functions.programs import PROGRAMS
from skillyard.server import memory
from skillyard.server.configuration import Configuration
from skillyard.server.periodic import Action, Every
from skillyard.server.runtime_settings import RuntimeSettings
from skillyard.server.runtimes import default_spec, open_images, open_runtime
from skillyard.server.settings import ServerSettings
from skillyard.sessions.sessions import Sessions
from skillyard.skills.cache import SkillCache
from skillyard.skills.registry import Skills
from skillyard.skills.settings import SkillSettings
from skillyard.storage.folder import write_private
from skillyard.storage.settings import StorageSettings
from skillyard.storage.storage import Storage, open_storage
from skillyard.tables.helper import HELPERS
from skillyard.tables.settings import TableSettings
from skillyard.tables.tables import Tables
from skillyard.webhooks.dispatcher import Dispatcher
from skillyard.webhooks.sender import Sender
from skillyard.webhooks.service import Webhooks
from skillyard.webhooks.settings import WebhookSettings
from skillyard.workspaces.builds.service import Builds
from skillyard.workspaces.builds.settings import BuildSettings
from skillyard.workspaces.host import Host
from skillyard.workspaces.images.store import ImageStore
from skillyard.workspaces.network.network import Network
from skillyard.workspaces.network.settings import EgressSettings
from skillyard.workspaces.replica import Replica
from skillyard.workspaces.service import Workspaces
from skillyard.workspaces.settings import WorkspaceSettings
from skillyard_workers.runtimes.pool import Sandboxes

_WARM = Gauge("skillyard_warm_sandboxes", "Sandboxes that are started and unused.")
_RUNNING = Gauge("skillyard_containers_running", "Containers that are running on this replica.")

log = structlog.get_logger()


@dataclass(kw_only=True)
class Wiring:
    services: Services
    schedule: list[Every]
    probes: dict[str, Action]
    """/readyz fails while one of these raises."""
    draining: bool = False


async def wire(settings: Configuration, stack: AsyncExitStack, port: int) -> Wiring:
    """Whatever must be closed goes on `stack`. `port` is the one that the server listens on."""
    storage = _open_storage(settings[StorageSettings], stack)
    files = Files(storage, settings[FileSettings])
    skills = Skills(storage, settings[SkillSettings])

    keys = Keys(storage.catalog, settings[ProjectSettings].api_key or _saved_api_key(storage))
    cipher = _cipher(settings[SecretSettings], storage)
    secrets = Secrets(storage.catalog, cipher)
    usage = UsageReports(storage.catalog)
    budgets = Budgets(usage, settings[ProjectSettings])

    network = Network(settings[EgressSettings], cipher, secrets)
    host = await _start_host(settings, stack, storage, skills, network)
    url = host.settings.replica_url or _own_url(settings[ServerSettings].host, port)
    replica = Replica(storage.catalog, url, host.settings.replica_lease_seconds)
    await replica.join()
    workspaces = Workspaces(host, replica, skills)
    stack.push_async_callback(workspaces.router.close)
    stack.push_async_callback(workspaces.live_set.close)
    _RUNNING.set_function(lambda: len(workspaces.live_set.running))
    tables = Tables(settings[TableSettings])

    models = Models(settings[ModelSettings])
    stack.push_async_callback(models.close)
    sessions = Sessions(storage, settings[RunSettings].session_retention_seconds)
    dependencies = Dependencies(
        sections=settings,
        storage=storage,
        files=files,
        skills=skills,
        workspaces=workspaces,
        tables=tables,
        egress=network.rules,
        cipher=cipher,
        models=models,
        sessions=sessions,
        budgets=budgets,
    )
    runs = Runs(dependencies)
    if storage.catalog.embedded:
        await runs.leases.lapse_all()
    stack.push_async_callback(runs.scheduler.close)

    sender = Sender(network.rules, settings[WebhookSettings].webhook_timeout_seconds)
    dispatcher = Dispatcher(storage.catalog, cipher, sender, settings[WebhookSettings])
    stack.push_async_callback(dispatcher.close)

    quotas = Quotas(storage.blobs, settings[ProjectSettings])
    eraser = Eraser(storage, sessions, runs, workspaces, files)
    evaluations = Evaluations(
        EvalDependencies(runs=runs, keys=keys, quotas=quotas, settings=settings[EvalSettings]), eraser
    )
    stack.push_async_callback(evaluations.scheduler.close)

    services = Services(
        storage=storage,
        admission=Admission(keys, quotas),
        keys=keys,
        usage=usage,
        budgets=budgets,
        quotas=quotas,
        attempts=Attempts(storage.catalog),
        replies=ResultCache(Erasures(storage.catalog), max_bytes=32 << 20, seconds=KEY_SECONDS),
        cipher=cipher,
        secrets=secrets,
        links=Links(storage.blobs, keys, cipher),
        feeds=Feeds(storage, skills, quotas),
        webhooks=Webhooks(storage.catalog, cipher, sender),
        public_url=settings[ServerSettings].public_url,
        files=files,
        skills=skills,
        workspaces=workspaces,
        tables=tables,
        models=models,
        sessions=sessions,
        runs=runs,
        builds=host.builds,
        conversations=Conversations(dependencies),
        exports=Exports(storage, runs, workspaces),
        imports=Imports(storage, sessions, workspaces, settings[ArchiveSettings]),
        eraser=eraser,
        evaluations=evaluations,
        pruner=Pruner(storage, workspaces, quotas),
    )
    probes: dict[str, Action] = {
        "catalog": lambda: storage.catalog.row(sa.select(1)),
        "blobs": lambda: asyncio.to_thread(storage.blobs.store.ping),
        "runtime": host.sandboxes.check,
    }
    schedule = [*_schedule(settings, services, host, replica), Every(0.5, dispatcher.start_due)]
    return Wiring(services=services, schedule=schedule, probes=probes)


def _schedule(settings: Configuration, services: Services, host: Host, replica: Replica) -> list[Every]:
    storage, workspaces, runs = services.storage, services.workspaces, services.runs
    idle_seconds = host.settings.idle_seconds

    async def collect_garbage() -> None:
        for project in await storage.projects():
            try:
                if removed := await storage.collect(project):
                    log.info("collected", project=project, blobs=len(removed), bytes=sum(b.size for b in removed))
            except (SkillyardError, OSError) as error:  # One project's fault must not stop the others' collection.
                log.error("collection stopped", project=project, reason=str(error))

    schedule = [
        Every(settings[StorageSettings].gc_interval_seconds, collect_garbage),
        Every(2, storage.update_index),
        Every(60, services.files.expire),
        Every(3600, services.attempts.expire),
        Every(3600, Erasures(storage.catalog).expire),
        # No cache serves what has been erased. These drop their copies, whichever replica did the erasing.
        Every(2, services.replies.sweep),
        Every(2, runs.results.sweep),
        Every(60, storage.trees.purge),
        Every(60, services.skills.purge),
        Every(60, host.skill_cache.purge),
        Every(60, host.builds.sweep),
        Every(30, host.sandboxes.maintain),
        Every(replica.lease_seconds / 4, workspaces.live_set.renew),
        Every(min(2, idle_seconds / 4), workspaces.live_set.maintain),
        Every(min(10, idle_seconds, host.settings.unstored_container_seconds / 4), workspaces.expire),
        Every(settings[RunSettings].run_lease_seconds / 4, runs.scheduler.renew),
        Every(0.25, runs.scheduler.watch),
        Every(0.5, runs.scheduler.take_over),
        Every(60, runs.leases.sweep),
        Every(5, services.eraser.expire),
        Every(1, services.evaluations.scheduler.take_over),
        Every(2, services.evaluations.sweep),
        Every(memory.TRIM_SECONDS, memory.trim),
    ]
    if seconds := host.settings.container_history_seconds:
        schedule.append(Every(min(3600, seconds / 4), lambda: services.pruner.expire(seconds)))
    if not storage.catalog.embedded:
        schedule.append(Every(replica.lease_seconds / 2, replica.take_over))
    return schedule


def _open_storage(settings: StorageSettings, stack: AsyncExitStack) -> Storage:
    storage = stack.enter_context(open_storage(settings))
    if storage.catalog.embedded:
        # The lock proves that this is the only server, so it may take over an earlier one's leases at once.
        try:
            stack.enter_context(FileLock(storage.data_dir / "server.lock", timeout=2))
        except Timeout:
            raise Conflict(
                f"Another server is using {storage.data_dir}. Stop it, or give this one its own --data-dir. "
                "Several replicas need PostgreSQL and S3.",
                code="data_folder_in_use",
            ) from None
    stack.push_async_callback(storage.stop_collecting)
    return storage


def _saved_api_key(storage: Storage) -> str:
    path = storage.data_dir / "api-key"
    if not path.exists():
        secret = new_secret()
        write_private(path, f"{secret}\n".encode())
        # Show the key only on a terminal. Other output goes to a log, which must not hold keys.
        shown = f": {secret}\nIt is" if sys.stderr.isatty() else ","
        print(f"Made an admin key{shown} saved in {path}", file=sys.stderr)
    return path.read_text().strip()


def _cipher(settings: SecretSettings, storage: Storage) -> Cipher:
    if not settings.secret_key and not storage.catalog.embedded:
        raise InvalidRequest(
            "With PostgreSQL, set SKILLYARD_SECRET_KEY, and give every replica the same. "
            "`openssl rand -hex 32` makes one; a migrated installation has its own in the file secret-key.",
            code="invalid_setting",
        )
    return Cipher(settings.secret_key or stored_key(storage.data_dir), settings.previous_secret_keys)


async def _start_host(
    settings: Configuration, stack: AsyncExitStack, storage: Storage, skills: Skills, network: Network
) -> Host:
    """What containers need from this machine: the skill cache, images, a pool of sandboxes, and builds."""
    skill_cache = SkillCache(storage, settings[SkillSettings])
    stack.callback(asyncio.create_task(skill_cache.scan_existing()).cancel)
    await asyncio.to_thread(ImageStore(settings[StorageSettings].data_dir).delete_unused)
    runtime = open_runtime(settings)
    images = open_images(settings, runtime.name)
    warm = settings[RuntimeSettings].warm_containers
    sandboxes = Sandboxes(runtime, default_spec(settings, images), warm=warm, helpers=[*HELPERS, *PROGRAMS])
    stack.push_async_callback(sandboxes.aclose)
    sandboxes.start()
    _WARM.set_function(lambda: sandboxes.warm)
    builds = Builds(storage, skills, sandboxes, network.rules, settings[BuildSettings])
    stack.push_async_callback(builds.close)
    return Host(storage, sandboxes, images, skill_cache, builds, network, settings[WorkspaceSettings])


def _own_url(host: str, port: int) -> str:
    if host in ("", "0.0.0.0", "::"):
        host = socket.gethostname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
