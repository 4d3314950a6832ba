import openai
import pytest

from tests.rigs.containers import Box
from tests.rigs.model_server import fail, shell, stall
from tests.rigs.responses import container_of, respond, run_in
from tests.rigs.service import eventually


@pytest.mark.slow
def test_an_sdk_that_times_out_and_posts_again_does_not_run_commands_twice(api, model_server):
    script = model_server.script(lambda request: stall() if request.results else shell("echo ran >> log"))

    box = Box.create(api)
    tool = {"type": "shell", "environment": {"type": "container_reference", "container_id": box.id}}
    # On a slow machine an attempt can time out before its command; the next one then runs it.
    impatient = api.openai.with_options(max_retries=8, timeout=1)
    with pytest.raises(openai.ConflictError) as caught:
        impatient.responses.create(model=script.name, input="Go.", tools=[tool])

    assert caught.value.response.headers["x-should-retry"] == "false"
    assert box.run("cat log") == "ran\n"


@pytest.mark.parametrize("fields", [{"store": True}, {"background": True}])
def test_a_retry_of_a_stored_run_gets_the_first_result(api, model_server, fields):
    script = model_server.script(shell("echo ran >> log"), "Done.")
    first = respond(api, script, **fields)
    again = respond(api, script, extra_headers={"x-stainless-retry-count": "1"}, **fields)

    assert again.id == first.id
    eventually(lambda: api.openai.responses.retrieve(first.id).status == "completed")
    assert run_in(api, container_of(first), "cat log") == "ran\n"


def test_a_retry_of_a_run_that_started_no_command_runs(api, model_server):
    script = model_server.script(fail(400), "Done.")
    with pytest.raises(openai.BadRequestError):
        respond(api, script, tools=[])
    assert respond(api, script, tools=[], extra_headers={"x-stainless-retry-count": "1"}).output_text == "Done."


def test_the_same_request_is_a_new_run_unless_it_says_that_it_is_a_retry(api, model_server):
    script = model_server.script(shell("true"), "One.", shell("true"), "Two.")
    assert [respond(api, script).output_text for _ in range(2)] == ["One.", "Two."]


def test_an_idempotency_key_gives_one_result_streamed_or_not_and_only_for_its_body(api, model_server):
    script = model_server.script("Once.", "Streamed once.")
    keyed = {"tools": [], "extra_headers": {"Idempotency-Key": "a"}}
    assert respond(api, script, **keyed) == respond(api, script, **keyed)
    with pytest.raises(openai.ConflictError, match="another body"):
        respond(api, script, "Something else.", **keyed)

    streamed = {"tools": [], "stream": True, "extra_headers": {"Idempotency-Key": "b"}}
    first, again = (list(respond(api, script, **streamed))[-1].response for _ in range(2))
    assert first == again and len(script.requests) == 2
