from hypothesis import given
from hypothesis import strategies as st

from skillyard.models.prompt import Sealed
from skillyard.sessions.context import Context, messages_of, paired
from skillyard.sessions.items import (
    FunctionCall,
    FunctionOutput,
    Message,
    OutputText,
    Reasoning,
    SummaryText,
    user_message,
)

_CALL_IDS = st.sampled_from("abc")
_ITEMS = st.lists(
    st.just(user_message("Asked."))
    | st.just(Message(role="assistant", content=[OutputText("Said.")]))
    | st.builds(FunctionCall, call_id=_CALL_IDS, name=st.just("f"), arguments=st.just("{}"))
    | st.builds(FunctionOutput, call_id=_CALL_IDS, output=st.text("xy", max_size=3)),
    max_size=14,
)


@given(_ITEMS)
def test_however_items_were_logged_or_erased_each_call_is_followed_by_one_result(items):
    due = []
    for item in paired(items):
        if isinstance(item, FunctionCall):
            due.append(item.call_id)
        elif isinstance(item, FunctionOutput):
            assert item.call_id == due.pop(0)
        else:
            assert item.role == "assistant" or not due
    assert not due


@given(_ITEMS)
def test_a_context_that_is_read_at_every_step_equals_one_that_is_read_once(items):
    context = Context()
    for item in items:
        context.items.append(item)
        assert context.messages() == messages_of(paired(context.items))


def test_a_calls_seal_travels_in_a_reasoning_item_and_an_untagged_seal_goes_to_nobody():
    call, foreign = messages_of(
        [
            FunctionCall(call_id="a", name="f", arguments="{}"),
            Reasoning(encrypted_content='{"issuer": "one", "sealed": "state", "call_id": "a"}'),
            Reasoning(summary=[SummaryText("Readable.")], encrypted_content="gAAAAAB"),
        ]
    )
    assert call.content[0].sealed == Sealed("one", "state")
    assert (foreign.content[0].text, foreign.content[0].sealed) == ("Readable.", None)
