import sys

from skillyard.projects.attempts import Attempts
from skillyard.projects.keys import Keys, new_secret
from skillyard.projects.quotas import Quotas
from skillyard.projects.settings import ProjectSettings
from skillyard.server.assembly import Parts
from skillyard.storage.folder import write_private
from skillyard.storage.storage import Storage


async def assemble(parts: Parts) -> None:
    settings, storage = parts.settings[ProjectSettings], parts.get(Storage)
    parts.add("keys", Keys(storage.catalog, settings.api_key or _saved_key(storage)))
    parts.add("quotas", Quotas(storage.blobs, settings))
    parts.every(3600, parts.add("attempts", Attempts(storage.catalog)).expire)


def _saved_key(storage: Storage) -> str:
    path = storage.data_dir / "api-key"
    if not path.exists():
        secret = new_secret()
        write_private(path, f"{secret}\n".encode())
        # A terminal is a person. Anything else is a log, which should not hold a key.
        shown = f": {secret}\nIt is" if sys.stderr.isatty() else ","
        print(f"Made an admin key{shown} saved in {path}", file=sys.stderr)
    return path.read_text().strip()
