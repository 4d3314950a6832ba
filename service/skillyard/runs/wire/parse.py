"""Reading a request as clients really write it."""

import re
from typing import Any, TypeVar

import msgspec

from skillyard.choices import list_choices
from skillyard.errors import InvalidRequest
from skillyard.runs.wire.part_limits import check_parts
from skillyard.runs.wire.tool_options import SearchChoice, canonical_type

T = TypeVar("T")


def read(body: bytes, kind: type[T]) -> T:
    """Decode a request whose `input` or `items` are in any of the forms that OpenAI's API takes."""
    try:
        check_parts(body)
        fields = _without_nulls(msgspec.json.decode(body or b"{}"))
        if isinstance(fields, dict):
            for name in ("input", "items"):
                if isinstance(fields.get(name), list):
                    fields[name] = [_normalized(item) for item in fields[name]]
            for name in fields.keys() & {"text", "reasoning"}:
                fields[name] = _without_nulls(fields[name])
            if isinstance(choice := fields.get("tool_choice"), dict) and _tool(choice).get("type") == "web_search":
                fields["tool_choice"] = msgspec.to_builtins(SearchChoice())
            if isinstance(fields.get("tools"), list):
                fields["tools"] = [_tool(tool) for tool in fields["tools"]]
        return msgspec.convert(fields, kind)
    except msgspec.ValidationError as error:
        raise _refusal(str(error), kind) from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InvalidRequest(f"The body is not valid JSON: {error}.", code="invalid_json") from None


def _without_nulls(value: Any) -> Any:
    return {name: inner for name, inner in value.items() if inner is not None} if isinstance(value, dict) else value


def _tool(tool: Any) -> Any:
    if isinstance(tool, dict) and isinstance(tool.get("type"), str):
        tool = tool | {"type": canonical_type(tool["type"])}
        if tool["type"] == "namespace" and isinstance(tool.get("tools"), list):
            tool["tools"] = [_without_nulls(inner) for inner in tool["tools"]]
    return _without_nulls(tool)


def _normalized(item: Any) -> Any:
    """Supply the `type` that messages and references may lack, and the parts that a string stands for."""
    if not isinstance(item := _without_nulls(item), dict):
        return item
    if item.setdefault("type", "message" if "role" in item or "content" in item else "item_reference") == "message":
        text_type = "output_text" if item.get("role") == "assistant" else "input_text"
        content = item.get("content")
        if isinstance(content, str):
            content = [{"type": text_type, "text": content}]
        if isinstance(content, list):
            item["content"] = [_part(part, text_type) for part in content]
    elif item["type"] in ("function_call_output", "custom_tool_call_output") and isinstance(item.get("output"), list):
        item["output"] = [_part(part, "input_text") for part in item["output"]]
    if item["type"] in ("tool_search_output", "additional_tools") and isinstance(item.get("tools"), list):
        item["tools"] = [_tool(tool) for tool in item["tools"]]
    if item["type"] in ("tool_search_call", "tool_search_output") and "call_id" in item:
        item.setdefault("execution", "client")
    return item


def _part(part: Any, text_type: str) -> Any:
    if isinstance(part, dict) and part.get("type") in ("input_text", "output_text", "text"):
        part = part | {"type": text_type}
    return _without_nulls(part)


def _refusal(complaint: str, kind: type) -> InvalidRequest:
    reason, _, path = complaint.partition(" - at ")
    path = path.rpartition("`$")[2].strip(".`")
    if named := re.fullmatch(r"Object (contains unknown|missing required) field `(.*)`", reason, re.DOTALL):
        field = f"{path}.{named[2]}".removeprefix(".")
        if named[1] == "missing required":
            return InvalidRequest(f"`{field}` is required.", code="missing_field", param=field)
        return InvalidRequest(f"`{field}` is not supported here.", code="unsupported_field", param=field)
    if named := re.fullmatch(r"Invalid (?:enum )?value (.*)", reason, re.DOTALL):
        message = f"`{path}`: {named[1]} is not supported here.{list_choices(complaint, kind)}"
        return InvalidRequest(message, code="unsupported_value", param=path)
    return InvalidRequest(f"`{path or 'body'}`: {reason}.", code="invalid_value", param=path or None)
