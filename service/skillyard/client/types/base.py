from typing import Any, TypeVar

import msgspec

T = TypeVar("T")

Json = dict[str, Any]


class Record(msgspec.Struct, dict=True):
    """An object of the API."""

    def to_dict(self) -> Json:
        """The JSON as the server sent it, with any fields that this client does not know."""
        sent: Json = vars(self).get("_sent") or msgspec.to_builtins(self)
        return sent


class Notice(Record, kw_only=True):
    """A warning: something worth knowing that did not stop the request."""

    code: str
    path: str | None = None
    message: str


class Deleted(Record, kw_only=True):
    id: str


class Event(Record, kw_only=True):
    """An entry of a session's or a container's log. `body` is None once it has been erased."""

    id: str
    parent: str | None
    type: str
    agent: str | None
    time: str
    body: Any


def parse(kind: type[T], sent: object) -> T:
    value = msgspec.convert(sent, kind)
    _keep_json(value, sent)
    return value


def _keep_json(value: object, sent: Any) -> None:
    if isinstance(value, Record):
        vars(value)["_sent"] = sent
        for field, key in zip(value.__struct_fields__, value.__struct_encode_fields__, strict=True):
            if isinstance(sent.get(key), dict | list):
                _keep_json(getattr(value, field), sent[key])
    elif isinstance(value, list) and value and isinstance(value[0], Record):
        for item, sent_item in zip(value, sent, strict=True):
            _keep_json(item, sent_item)
