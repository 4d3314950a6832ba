from skillyard.journal.events import seal
from skillyard.portability.record import Record
from skillyard.portability.timeline import timeline
from skillyard.sessions.events import ModelCalled, ToolCalled, ToolReturned
from skillyard.sessions.items import FunctionCall, FunctionOutput

ASKED = ModelCalled(model="m", issuer="i")


def entries(*facts):
    log = []
    for agent, body in facts:
        log.append(seal(log[-1].id if log else None, getattr(body, "kind", "new.kind"), body, agent=agent))
    return timeline(Record(head=log[-1].id, events=log))


def called(name):
    return ToolCalled(call=FunctionCall(call_id=name, name=name, arguments="{}"))


def returned(name):
    return ToolReturned(result=FunctionOutput(call_id=name, output="ok"))


def test_an_entry_has_its_own_agents_step_when_agents_interleave():
    found = entries(("/root", ASKED), ("/root/a", ASKED), ("/root", called("f")), ("/root/a", called("g")))
    assert [(entry.agent, entry.step) for entry in found] == [("/root", 1), ("/root/a", 2)]


def test_a_result_names_its_call_only_when_the_step_made_several():
    bodies = [ASKED, called("f"), called("g"), returned("g"), returned("f"), ASKED, called("h"), returned("h")]
    titles = [entry.title for entry in entries(*(("/root", body) for body in bodies)) if entry.kind == "result"]
    assert titles == ["Result of g", "Result of f", "Result"]


def test_an_event_of_an_unknown_type_is_shown_with_long_strings_cut():
    (entry,) = entries(("/root", {"page": "x" * 100_000, "url": "u"}))
    assert (entry.title, len(entry.blocks[0].text) < 3000, '"url": "u"' in entry.blocks[0].text) == (
        "new.kind",
        True,
        True,
    )


def test_a_result_names_its_call_when_another_agent_wrote_in_between():
    found = entries(("/root/a", called("f" * 50)), ("/root/b", called("g")), ("/root/a", returned("f" * 50)))
    assert (found[2].title, found[2].call_event_id) == (f"Result of {'f' * 39}…", found[0].event_id)
