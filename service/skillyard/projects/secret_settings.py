from typing import Annotated

from msgspec import Meta, Struct, field


class SecretSettings(Struct, frozen=True, kw_only=True):
    """Secrets"""

    secret_key: Annotated[
        Annotated[str, Meta(min_length=16)] | None,
        Meta(
            description="Encrypts stored secrets. Made on first start in the embedded set-up; required with PostgreSQL."
        ),
    ] = None
    previous_secret_keys: Annotated[
        list[str],
        Meta(description="Earlier values of `SKILLYARD_SECRET_KEY`, which still decrypt what they encrypted."),
    ] = field(default_factory=list)
