from typing import Literal

from skillyard.client.types.base import Record

SyncStatus = Literal["added", "updated", "unchanged", "removed", "edited", "conflict", "kept", "skipped"]


class Wanted(Record, kw_only=True):
    """The version that a folder should hold."""

    skill_id: str
    version: str
    digest: str


class Synced(Record, kw_only=True):
    """What syncing did with one skill. These statuses mean that it left the folder alone:

    edited      It has local edits, and the server has nothing newer.
    conflict    It has local edits, or syncing did not make it, so `version` was not written.
    kept        It has local edits, and the server no longer has the skill.
    skipped     An older skill has the same folder name.
    """

    folder: str
    status: SyncStatus
    skill_id: str
    version: str
