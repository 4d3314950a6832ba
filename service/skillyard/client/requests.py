"""The parts of a request that containers and runs share."""

from collections.abc import Sequence

from skillyard.client.types.base import Json
from skillyard.client.wire import given, listed
from skillyard.errors import InvalidRequest

SkillList = Sequence[str | Json]
"""Each is a name or an id, with `@VERSION` if it is not the default; or an entry of the API's `skills`."""


def skill_references(skills: SkillList) -> list[Json]:
    entries = [skills] if isinstance(skills, str) else skills
    return [_reference(*entry.split("@", 1)) if isinstance(entry, str) else entry for entry in entries]


def _reference(skill: str, version: str | None = None) -> Json:
    return {"type": "skill_reference", "skill_id": skill, "version": version}


def network_policy(domains: Sequence[str], secrets: Sequence[Json] = ()) -> Json | None:
    """`secrets` are the API's `domain_secrets`. Their domains are allowed too."""
    allowed = list(dict.fromkeys([*listed(domains), *(secret["domain"] for secret in secrets)]))
    return {"type": "allowlist", "allowed_domains": allowed, "domain_secrets": secrets} if allowed else None


def shell_tool(*, skills: SkillList, image: str | None, policy: Json | None, file_ids: Sequence[str]) -> Json:
    """The hosted shell, in the history's container or else a new one."""
    environment = given(
        type="container_auto",
        skills=skill_references(skills) or None,
        image=image,
        network_policy=policy,
        file_ids=file_ids,
    )
    return {"type": "shell", "environment": environment}


def shell_tool_in(container_id: str) -> Json:
    return {"type": "shell", "environment": {"type": "container_reference", "container_id": container_id}}


def as_digest(text: str) -> str:
    digits = text.strip().lower().removeprefix("sha256:")
    if len(digits) != 64 or digits.strip("0123456789abcdef"):
        message = f"{text!r} is not a digest, which is `sha256:` and 64 hexadecimal digits."
        raise InvalidRequest(message, code="invalid_digest")
    return f"sha256:{digits}"
