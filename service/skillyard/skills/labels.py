"""What a label may be called. It stands wherever a version does, so it must not look like any other selector."""

import re

from skillyard.errors import InvalidRequest
from skillyard.skills.paths import printable

MAX_LABELS = 50

_LABEL = re.compile(r"(?!skillver_)[a-z][a-z0-9._-]{0,63}")
# `none` is the baseline of an evaluation that has no skill.
_RESERVED = ("default", "latest", "none")


def is_label(text: str) -> bool:
    return text not in _RESERVED and _LABEL.fullmatch(text) is not None


def check_label(text: str) -> None:
    if not is_label(text):
        raise InvalidRequest(
            f"'{printable(text)}' cannot be a label. Start with a lower-case letter, and use up to 64 of those, "
            f"digits, dots, hyphens and underscores. These names are reserved: {', '.join(_RESERVED)}.",
            code="invalid_label",
            param="label",
        )
