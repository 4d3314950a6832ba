import msgspec
import pytest

from skillyard.errors import InvalidRequest, NotFound
from skillyard.models.prompt import Message, Prompt, Text
from skillyard.models.routing import Models
from skillyard.models.settings import ModelSettings

HELLO = Prompt(messages=(Message("user", (Text("Hello."),)),))


def models(**settings):
    return Models(msgspec.convert(settings, ModelSettings))


def test_no_upstream_is_assumed():
    with pytest.raises(InvalidRequest, match="SKILLYARD_MODEL_BASE_URL"):
        models().resolve("gpt-4o")


def test_a_request_without_a_model_needs_a_default(model_server):
    assert models(model_base_url=model_server.url, model="usual").resolve(None).name == "usual"
    with pytest.raises(InvalidRequest, match="SKILLYARD_MODEL"):
        models(model_base_url=model_server.url).resolve(None)


def test_the_first_matching_route_gives_the_window(model_server):
    routes = [{"name": "big-*", "context": 9000}, {"name": "big-1", "context": 1}]
    routed = models(model_base_url=model_server.url, model_context=500, models=routes)
    assert [routed.resolve(name).context_window for name in ("big-1", "other")] == [9000, 500]


def test_with_several_upstreams_and_no_default_an_unrouted_name_is_not_found(model_server):
    with pytest.raises(NotFound, match="'stray'"):
        models(upstreams={name: {"base_url": model_server.url} for name in "ab"}).resolve("stray")


@pytest.mark.anyio
async def test_an_alias_sends_the_upstreams_name_with_its_own_fields_and_headers(model_server):
    script = model_server.script("Hi.")
    upstream = {"base_url": model_server.url, "headers": {"X-Team": "a"}, "max_tokens_field": "max_tokens"}
    route = {"name": "fast", "upstream_model": script.name, "max_output_tokens": 7, "extra_body": {"top_k": 3}}
    routed = models(upstreams={"local": upstream}, models=[route])
    await routed.resolve("fast").reply(HELLO)
    await routed.close()
    (request,) = script.requests
    assert (request.body["max_tokens"], request.body["top_k"], request.headers["x-team"]) == (7, 3, "a")


@pytest.mark.anyio
async def test_an_anthropic_address_works_without_v1(model_server):
    routed = models(model_base_url=model_server.url.removesuffix("v1"), model_api="anthropic")
    reply = await routed.resolve(model_server.script("Hi.").name).reply(HELLO)
    await routed.close()
    assert reply.content == (Text("Hi."),)


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"model_base_url": "localhost:8080"}, "model_base_url"),
        ({"upstreams": {"a": {"base_url": "http://127.0.0.1:1", "key": "k"}}}, "key"),
        ({"models": [{"name": "fast", "upstream": "nowhere"}]}, "'fast'"),
    ],
)
def test_a_wrong_setting_is_named(settings, named):
    with pytest.raises(msgspec.ValidationError, match=named):
        models(**settings)


@pytest.mark.slow
def test_the_sdk_lists_aliases_and_upstream_models_though_one_upstream_fails(start_server, model_server):
    model_server.script(name="meta/llama-3")
    server = start_server(
        model_base_url=model_server.url,
        upstreams={"odd": {"base_url": f"{model_server.url}/nowhere"}},
        models=[{"name": "fast", "upstream": "odd", "context": 4096}],
    )
    listed = {model.id: (model.owned_by, model.context_window) for model in server.api.openai.models.list()}
    assert (listed["fast"], listed["meta/llama-3"]) == (("odd", 4096), ("default", None))
    assert server.api.openai.models.retrieve("meta/llama-3").id == "meta/llama-3"
    assert server.api.http.get("/models/absent").json()["error"]["code"] == "model_not_found"
