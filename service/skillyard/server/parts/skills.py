import asyncio

from skillyard.server.assembly import Parts
from skillyard.skills.cache import SkillCache
from skillyard.skills.registry import Skills
from skillyard.skills.settings import SkillSettings
from skillyard.storage.storage import Storage


async def assemble(parts: Parts) -> None:
    storage, settings = parts.get(Storage), parts.settings[SkillSettings]
    parts.add("skills", Skills(storage, settings))
    cache = parts.add("skill_cache", SkillCache(storage, settings))
    parts.stack.callback(asyncio.create_task(cache.adopt()).cancel)
    # An erase purges the cache of the replica that carries it out; the others find out here.
    parts.every(60, cache.purge)
