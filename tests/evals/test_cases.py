import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skillyard.errors import InvalidRequest
from skillyard.skills.cases import CaseReader, WrittenCase
from tests.rigs.packages import as_bytes

EVALS = "evals/evals.json"
CASE = {"prompt": "Go.", "checks": ["true"]}


def reader(files, links=None):
    files = {
        path: as_bytes(text if isinstance(text, str | bytes) else json.dumps(text)) for path, text in files.items()
    }
    return CaseReader({path: len(content) for path, content in files.items()}, links or {}, files.__getitem__)


def test_the_forms_that_authors_write_are_all_read():
    written = [
        {"id": 7, "prompt": "Café?", "expected_output": "A chart.", "files": ["evals/files/a.csv", "b.csv", "data"]},
        {"prompt": "B", "expectations": ["One"], "assertions": [{"text": "Two"}, {"type": "has", "value": "é"}]},
        {"prompt": "C", "expected_output": "For people.", "checks": ["true"], "files": None, "trap": "Ignored."},
    ]
    files = {
        EVALS: json.dumps({"skill_name": "x", "evals": written}, ensure_ascii=False).encode("utf-16"),
        "evals/eval_queries.json": {"queries": [{"query": "D", "should_trigger": False}]},
        **dict.fromkeys(["evals/files/a.csv", "evals/files/b.csv", "data/in/c.csv"], "1"),
    }
    first, second, third, fourth = (read := reader(files)).from_package()
    assert (first.id, first.prompt, first.assertions) == (7, "Café?", ["A chart."])
    assert first.files == {"a.csv": "evals/files/a.csv", "b.csv": "evals/files/b.csv", "data/in/c.csv": "data/in/c.csv"}
    assert second.assertions == ["Two", '{"type": "has", "value": "é"}', "One"]
    assert (third.assertions, third.checks) == ([], ["true"])
    assert (fourth.id, fourth.prompt, fourth.should_trigger, fourth.only_triggers) == (4, "D", False, True)
    assert [(each.path, each.message) for each in read.warnings] == [(EVALS, "Ignored: the cases' field `trap`.")]


@pytest.mark.parametrize(
    ("content", "named"),
    [
        ('{"evals": [\n{"prompt": "a",}]}', "line 2"),
        ('{"evals": [{"prompt": "a", "prompt": "b"}]}', "`prompt` twice"),
        ('[{"prompt": "\\ud800"}]', "cannot be read as JSON"),
        ("[" * 100_000, "cannot be read as JSON"),
        (" " * (2 << 20), "1 MiB"),
        ({"cases": [CASE]}, "`evals` must be a list"),
        ({"evals": [CASE, {"checks": ["true"]}]}, "`evals[1].prompt` is missing"),
        ({"evals": [CASE | {"checks": "true"}]}, "`evals[0].checks` is not valid"),
        ([CASE | {"should_trigger": "yes"}], "`[0].should_trigger` is not valid"),
        ({"evals": [{"prompt": "a"}]}, "`evals[0]` has nothing to grade"),
        ({"evals": [CASE | {"files": ["../secret"]}]}, "`evals[0].files[0]` names ../secret, which the skill does not"),
        ({"evals": [CASE | {"files": ["evals"]}]}, "would show the cases"),
        ({"evals": [CASE | {"files": ["alias.json"]}]}, "would show the cases"),
        ({"evals": [CASE] * 201}, "the limit is 200"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_fault_names_the_file_and_the_field(content, named):
    with pytest.raises(InvalidRequest) as caught:
        reader({EVALS: content}, {"alias.json": EVALS}).from_package()
    assert caught.value.message.startswith(EVALS) and named in caught.value.message


def test_cases_behind_a_link_are_read_and_hidden():
    read = reader({"tests/evals.json": [CASE]}, {"evals": "tests"})
    assert len(read.from_package()) == 1
    assert {"evals", "tests"} <= read.hidden()


_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5) | st.sampled_from(["evals/a", "..", "/", "."]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("text"), inner),
    max_leaves=3,
)


@settings(max_examples=30)
@given(st.dictionaries(st.sampled_from(WrittenCase.__struct_fields__), _VALUES, max_size=2))
def test_any_value_in_any_field_gives_a_case_or_names_the_file(changes):
    try:
        (case,) = reader({EVALS: [CASE | changes], "evals/a": "1"}).from_package()
    except InvalidRequest as error:
        assert error.message.startswith(f"{EVALS}: `[0]")
    else:
        assert case.prompt.strip() and set(case.files.values()) <= {"evals/a"}
