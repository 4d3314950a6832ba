from skillyard.models.routing import Models
from skillyard.models.settings import ModelSettings
from skillyard.server.assembly import Parts


async def assemble(parts: Parts) -> None:
    models = parts.add("models", Models(parts.settings[ModelSettings]))
    parts.stack.push_async_callback(models.close)
