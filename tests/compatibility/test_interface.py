"""A program written against a release keeps working. `released/` holds the interface of the latest one."""

import copy
import json
from pathlib import Path

import pytest

from tests.compatibility.changes import Comparison, breaks
from tests.compatibility.release import names

RELEASED = Path(__file__).parent / "released"
SPEC = json.loads((RELEASED / "openapi.json").read_text())
STRING, INTEGER = {"type": "string"}, {"type": "integer"}


def test_the_spec_has_changed_only_compatibly():
    current = json.loads((Path(__file__).parents[2] / "openapi/openapi.json").read_text())
    assert list(breaks(SPEC, current)) == []


def test_no_command_flag_or_setting_is_gone():
    assert set((RELEASED / "names.txt").read_text().splitlines()) - set(names()) == set()


def container(spec):
    return spec["components"]["schemas"]["Container"]


def request(spec):
    return spec["components"]["schemas"]["CreateContainer"]


def variant(tag, value=STRING):
    return {"type": "object", "properties": {"type": {"enum": [tag]}, "value": value}}


def field(spec, name):
    struct, _, key = name.partition(".")
    return spec["components"]["schemas"][struct]["properties"][key]


@pytest.mark.parametrize(
    ("change", "found"),
    [
        (lambda spec: spec["paths"]["/v1/files"].pop("post"), "POST /v1/files is gone"),
        (lambda spec: spec["paths"]["/v1/files"]["get"]["parameters"].pop(0), "parameters.purpose is gone"),
        (lambda spec: spec["paths"]["/v1/files"]["get"]["x-scopes"].remove("run"), "no longer takes the scope run"),
        (lambda spec: container(spec)["properties"].pop("status"), "reply.data[].status is gone"),
        (lambda spec: container(spec)["properties"]["name"].update(type="integer"), "name can no longer be string"),
        (lambda spec: request(spec)["required"].append("image"), "request.image is now required"),
        (lambda spec: request(spec)["properties"]["name"].update(maxLength=3), "name has a stricter maxLength"),
        (lambda spec: request(spec)["properties"]["name"].update(enum=["a"]), "name takes fewer values"),
        (lambda spec: field(spec, "SetSecret.value").update(pattern="^a"), "request.value has a new pattern"),
        (lambda spec: field(spec, "CreateContainer.name").update(pattern="^a"), "request.name has a new pattern"),
        (lambda spec: field(spec, "CreateContainer.image").update(pattern="^a"), "request.image has a new pattern"),
        (lambda spec: request(spec).update(additionalProperties=False), "request.* is now refused"),
        (lambda spec: request(spec).update(additionalProperties=STRING), "request.* can no longer be anything"),
        (
            lambda spec: field(spec, "NewConversation.metadata")["additionalProperties"].update(maxLength=3),
            "request.metadata.* has a stricter maxLength",
        ),
        (
            lambda spec: field(spec, "NewConversation.metadata")["propertyNames"].update(pattern="^a"),
            "request.metadata keys has a new pattern",
        ),
        (
            lambda spec: field(spec, "Conversation.metadata").update(additionalProperties=INTEGER),
            "reply.metadata.* can no longer be string",
        ),
        (
            lambda spec: field(spec, "Conversation.metadata").pop("additionalProperties"),
            "reply.metadata.* may now be anything",
        ),
        (lambda spec: field(spec, "Container.image")["anyOf"].append(INTEGER), "reply.image may now be integer"),
        (lambda spec: field(spec, "Container.name").update(type=["string", "null"]), "reply.name may now be null"),
        (lambda spec: field(spec, "Container.name").clear(), "reply.name may now be anything"),
        (lambda spec: field(spec, "Container.created_at").update(type="number"), "created_at may now be number"),
        (lambda spec: field(spec, "Container.status")["enum"].append(1), "reply.status may now be integer"),
        (lambda spec: field(spec, "Container.image")["anyOf"].append(variant("a")), "reply.image may now be object"),
    ],
)
def test_the_comparison_notices_a_break(change, found):
    changed = copy.deepcopy(SPEC)
    change(changed)
    assert any(found in message for message in breaks(SPEC, changed))


@pytest.mark.parametrize(
    ("before", "after", "found"),
    [
        ([variant("a")], [variant("a"), variant("b", INTEGER)], []),
        (
            [variant("a"), variant("b")],
            [variant("a", {"anyOf": [STRING, INTEGER]}), variant("b")],
            ["reply.value may now be integer"],
        ),
        (
            [{"type": "array", "items": STRING}],
            [{"type": "array", "items": STRING}, {"type": "array", "items": {"anyOf": [STRING, INTEGER]}}],
            ["reply[] may now be integer"],
        ),
    ],
)
def test_a_union_in_a_reply_may_gain_only_object_variants(before, after, found):
    assert list(Comparison(SPEC, SPEC).schema("reply", {"anyOf": before}, {"anyOf": after}, sent=False)) == found


def test_taking_more_is_no_break():
    changed = copy.deepcopy(SPEC)
    del field(changed, "CreateContainer.name")["pattern"]
    del field(changed, "NewConversation.metadata")["additionalProperties"]
    del changed["components"]["schemas"]["SetSecret"]["additionalProperties"]
    field(changed, "SetSecret.value").update(type=["string", "integer"])
    field(changed, "Retain.retention_seconds")["anyOf"][0].update(type="number")
    assert list(breaks(SPEC, changed)) == []


def test_additions_are_no_break():
    changed = copy.deepcopy(SPEC)
    container(changed)["properties"]["colour"] = request(changed)["properties"]["colour"] = {"type": "string"}
    container(changed)["required"].append("colour")
    assert list(breaks(SPEC, changed)) == []
