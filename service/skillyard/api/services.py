"""The objects that handlers work with. `server/wiring.py` builds them."""

from dataclasses import dataclass

from litestar.types import Message

from skillyard.evals.service import Evaluations
from skillyard.feeds.service import Feeds
from skillyard.files.files import Files
from skillyard.files.links import Links
from skillyard.models.routing import Models
from skillyard.portability.erasure import Eraser
from skillyard.portability.exports import Exports
from skillyard.portability.imports import Imports
from skillyard.portability.pruning import Pruner
from skillyard.projects.admission import Admission
from skillyard.projects.budget import Budgets
from skillyard.projects.cipher import Cipher
from skillyard.projects.keys import Keys
from skillyard.projects.quotas import Quotas
from skillyard.projects.retries import Attempts, ResultCache
from skillyard.projects.secrets import Secrets
from skillyard.projects.usage import UsageReports
from skillyard.runs.conversations import Conversations
from skillyard.runs.service import Runs
from skillyard.sessions.sessions import Sessions
from skillyard.skills.registry import Skills
from skillyard.storage.storage import Storage
from skillyard.tables.tables import Tables
from skillyard.webhooks.service import Webhooks
from skillyard.workspaces.builds.service import Builds
from skillyard.workspaces.service import Workspaces


@dataclass(frozen=True, kw_only=True)
class Services:
    storage: Storage
    admission: Admission
    keys: Keys
    usage: UsageReports
    budgets: Budgets
    quotas: Quotas
    attempts: Attempts
    replies: ResultCache[list[Message]]
    cipher: Cipher
    secrets: Secrets
    files: Files
    skills: Skills
    builds: Builds
    workspaces: Workspaces
    tables: Tables
    models: Models
    sessions: Sessions
    runs: Runs
    conversations: Conversations
    exports: Exports
    imports: Imports
    eraser: Eraser
    evaluations: Evaluations
    links: Links
    feeds: Feeds
    webhooks: Webhooks
    public_url: str | None
    pruner: Pruner
