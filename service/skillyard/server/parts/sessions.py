from skillyard.runs.settings import RunSettings
from skillyard.server.assembly import Parts
from skillyard.sessions.sessions import Sessions
from skillyard.storage.storage import Storage


async def assemble(parts: Parts) -> None:
    parts.add("sessions", Sessions(parts.get(Storage), parts.settings[RunSettings].session_retention_seconds))
