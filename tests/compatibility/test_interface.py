"""A program written against a release keeps working. `released/` holds the interface of the latest one."""

import copy
import json
from pathlib import Path

import pytest

from tests.compatibility.changes import breaks
from tests.compatibility.release import names

RELEASED = Path(__file__).parent / "released"
SPEC = json.loads((RELEASED / "openapi.json").read_text())


def test_the_spec_has_changed_only_compatibly():
    current = json.loads((Path(__file__).parents[2] / "openapi/openapi.json").read_text())
    assert list(breaks(SPEC, current)) == []


def test_no_command_flag_or_setting_is_gone():
    assert set((RELEASED / "names.txt").read_text().splitlines()) - set(names()) == set()


def container(spec):
    return spec["components"]["schemas"]["Container"]


def request(spec):
    return spec["components"]["schemas"]["CreateContainer"]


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
    ],
)
def test_the_comparison_notices_a_break(change, found):
    changed = copy.deepcopy(SPEC)
    change(changed)
    assert any(found in message for message in breaks(SPEC, changed))


def test_additions_are_no_break():
    changed = copy.deepcopy(SPEC)
    container(changed)["properties"]["colour"] = request(changed)["properties"]["colour"] = {"type": "string"}
    container(changed)["required"].append("colour")
    assert list(breaks(SPEC, changed)) == []
