"""Other official clients, unmodified."""

import json
import shutil
from pathlib import Path

import pytest

from tests.rigs import programs
from tests.rigs.model_server import call, shell, think
from tests.rigs.service import clean_environment

pytestmark = pytest.mark.slow

NODE_SDK = "openai@7.79.0"


@pytest.fixture
async def agent_on(api):
    import agents
    import openai

    agents.set_tracing_disabled(True)
    async with openai.AsyncOpenAI(base_url=f"{api.url}/v1", api_key=api.key, max_retries=0) as client:

        @agents.function_tool
        def weather(city: str) -> str:
            return f"Cold in {city}."

        def make(script):
            tools = [agents.ShellTool(environment={"type": "container_auto"}), weather]
            return agents.Agent(name="Clerk", model=agents.OpenAIResponsesModel(script.name, client), tools=tools)

        make.client = client
        yield make


@pytest.mark.anyio
async def test_openai_agents_keeps_its_container_over_several_turns(agent_on, model_server):
    from agents import Runner

    script = model_server.script(
        shell("echo 1 > count"), call("weather", {"city": "Oslo"}), "One.",
        shell("echo 2 >> count"), "Two.",
        shell("cat count"), "Three.",
    )  # fmt: skip
    agent = agent_on(script)
    first = await Runner.run(agent, "First.")
    second = Runner.run_streamed(agent, [*first.to_input_list(), {"role": "user", "content": "Second."}])
    assert [event async for event in second.stream_events()]
    third = await Runner.run(agent, [*second.to_input_list(), {"role": "user", "content": "Third."}])

    assert [run.final_output for run in (first, second, third)] == ["One.", "Two.", "Three."]
    assert script.requests[-1].results[1::2] == ["Cold in Oslo.", "[exit code 0]\n1\n2"]


@pytest.mark.anyio
async def test_openai_agents_keeps_its_session_in_a_conversation(agent_on, model_server):
    from agents import OpenAIConversationsSession, Runner

    script = model_server.script(shell("echo kept > a"), "One.", shell("cat a"), "Two.")
    session = OpenAIConversationsSession(openai_client=agent_on.client)
    for question in ("First.", "Second."):
        await Runner.run(agent_on(script), question, session=session)

    assert script.requests[-1].results[-1] == "[exit code 0]\nkept"
    assert len(await session.get_items()) == 8


@pytest.mark.services
def test_the_node_sdk_runs_streams_and_downloads(api, model_server, tmp_path):
    node = programs.conda("node", "nodejs=22")
    npm = [node, node.with_name("npm")]

    def install(folder):
        programs.announce(f"installing with npm into {folder}: {NODE_SDK}")
        programs.run(*npm, "install", "--prefix", folder, "--ignore-scripts", "--no-audit", "--no-fund", NODE_SDK)

    (tmp_path / "node_modules").symlink_to(programs.cached("openai-node", install, key=NODE_SDK) / "node_modules")
    client = shutil.copy(Path(__file__).parent / "node" / "client.mjs", tmp_path)
    script = model_server.script(
        shell("echo 42 > a.txt"), "See a.txt.", think("Read it.") + shell("cat a.txt"), "It says 42."
    )
    printed = programs.run(node, client, f"{api.url}/v1", api.key, script.name, env=clean_environment())

    assert json.loads(printed) == {"streamed": "It says 42.", "stdout": "42\n", "file": "42\n"}
