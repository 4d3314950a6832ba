import pytest

from tests.rigs.responses import refusal, respond


def message(parts):
    return {"role": "user", "content": [{"type": "input_text", "text": "x"}] * parts}


@pytest.mark.parametrize(
    ("items", "param", "limit"),
    [([message(1), message(10_001)], "input[1]", "10,000"), ([message(10_000)] * 21, "input", "200,000")],
    ids=["in an item", "in a request"],
)
def test_too_many_parts_are_refused(api, items, param, limit):
    error = refusal(api, model="any", input=items)
    assert (error["code"], error["param"]) == ("too_many_parts", param) and limit in error["message"]


def test_a_long_input_reaches_the_model_whole_and_can_be_paged(api, model_server):
    script, conversation = model_server.script("Done."), api.openai.conversations.create().id
    texts = [f"Message {n}." for n in range(601)]
    items = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]
    respond(api, script, items, tools=[], conversation=conversation)

    assert all(text in script.requests[0].text for text in texts[::50])
    listed = api.openai.conversations.items.list(conversation, limit=100)
    assert [item.content[0].text for item in listed] == ["Done.", *reversed(texts)]
