import asyncio

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skillyard.journal import logs
from skillyard.journal.events import Event, first_fault, heads, seal
from skillyard.paging import PageRequest

values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**63)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3),
    max_leaves=6,
)


def chain(*bodies, parent=None):
    events = []
    for body in bodies:
        events.append(seal(events[-1].id if events else parent, "note", {"value": body}))
    return events


@given(st.lists(values, min_size=1, max_size=4))
def test_any_log_survives_being_written_as_lines(bodies):
    lines = b"\n".join(map(msgspec.json.encode, chain(*bodies))).split(b"\n")
    events = [msgspec.json.decode(line, type=Event) for line in lines]
    assert first_fault(events) is None
    assert [event.read(dict)["value"] for event in events] == bodies


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"body": msgspec.Raw(b'{"value":9}')}, "event 2 (note) has a body that does not match its digest"),
        ({"time": "2000-01-01T00:00:00.000000Z"}, "event 2 (note) does not match its id"),
        ({"agent": "other"}, "event 2 (note) does not match its id"),
        ({"v": 2}, "event 2 (note) has version 2, and this reader knows only 1"),
    ],
)
def test_a_changed_event_is_named(change, fault):
    first, second, third = chain(1, 2, 3)
    assert first_fault([first, msgspec.structs.replace(second, **change), third]) == fault


def test_dropped_reordered_and_repeated_events_are_faults():
    first, second, third = chain(1, 2, 3)
    assert "event 2" in first_fault([first, third])
    assert "event 1" in first_fault([second, first, third])
    assert "twice" in first_fault([first, second, second])
    assert first_fault([second, third], outside=first.id) is None


def test_a_branched_log_has_a_head_for_each_branch():
    trunk = chain(1, 2)
    branch = chain(3, parent=trunk[0].id)
    assert heads(trunk + branch) == [trunk[1].id, branch[0].id]


@pytest.mark.anyio
async def test_concurrent_records_form_one_chain_that_still_verifies_with_tombstones(any_storage):
    catalog = any_storage.catalog
    recorded = await asyncio.gather(
        *(catalog.write(lambda db, n=n: logs.record(db, "p", "log", "note", {"n": n})) for n in range(20))
    )
    await catalog.write(lambda db: logs.erase_bodies(db, "p", "log", [recorded[3].id]))
    events = await catalog.read(lambda db: logs.read(db, "p", "log"))
    assert (len(events), len(heads(events)), first_fault(events)) == (20, 1, None)
    assert [event.id for event in events if event.erased] == [recorded[3].id]
    assert await catalog.read(lambda db: logs.read(db, "other", "log")) == []


@pytest.mark.anyio
async def test_a_log_pages_in_both_directions(any_storage):
    events = chain(*range(5))
    await any_storage.catalog.write(lambda db: logs.append(db, "p", "log", events))

    async def page(**request):
        return await any_storage.catalog.read(lambda db: logs.page(db, "p", "log", PageRequest(limit=2, **request)))

    assert (await page(order="asc", after=events[0].id)).data == events[1:3]
    last = await page(order="desc", after=events[2].id)
    assert (last.data, last.has_more) == (events[1::-1], False)
