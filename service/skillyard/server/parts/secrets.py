from skillyard.errors import InvalidRequest
from skillyard.projects.cipher import Cipher, stored_key
from skillyard.projects.secret_settings import SecretSettings
from skillyard.projects.secrets import Secrets
from skillyard.server.assembly import Parts
from skillyard.storage.storage import Storage


async def assemble(parts: Parts) -> None:
    settings, storage = parts.settings[SecretSettings], parts.get(Storage)
    if not settings.secret_key and not storage.catalog.embedded:
        raise InvalidRequest(
            "With PostgreSQL, set SKILLYARD_SECRET_KEY, and give every replica the same. "
            "`openssl rand -hex 32` makes one; a migrated installation has its own in the file secret-key.",
            code="invalid_setting",
        )
    key = settings.secret_key or stored_key(storage.data_dir)
    cipher = parts.add("cipher", Cipher(key, settings.previous_secret_keys))
    parts.add("secrets", Secrets(storage.catalog, cipher))
