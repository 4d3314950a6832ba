"""Errors in a form's words. The API names a field by its path in a request, which nobody at the console has seen."""

import re

from skillyard.errors import SkillyardError

_AT_PATH = re.compile(r"(.*) - at `\$(.*)`\.", re.DOTALL)
_TYPES = {
    r", got `\w+`": "",
    r"`array` of length <= (\d+)": r"at most \1",
    r"`str` of length <= (\d+)": r"at most \1 characters",
    r"`(?:array|str)` of length >= 1\b": "a value",
    r"`str` matching regex .*": "another format.",
    r"`int(?: \| null)?`": "a whole number",
    r"`float(?: \| null)?`": "a number",
    " <= ": " of at most ",
    " >= ": " of at least ",
}


def plain_message(error: SkillyardError) -> str:
    message, path = error.message, error.param
    if found := _AT_PATH.fullmatch(message):
        message, path = f"`{found[2]}`: {found[1]}.", found[2]
    if not path:
        return message
    name = re.sub(r"\[.*?]", "", path).rpartition(".")[2].replace("_", " ")
    if message.startswith(f"`{path}`: Expected "):
        for pattern, words in _TYPES.items():
            message = re.sub(pattern, words, message)
    message = message.replace(f"`{path}`", name)
    return message[0].upper() + message[1:] if message.startswith(name) else message
