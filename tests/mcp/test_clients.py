"""MCP clients as their own processes. Node's and Codex run in a network with only loopback."""

import httpx
import pytest

from tests.clients.test_codex import CONFIG
from tests.docs.test_examples import run_example
from tests.mcp.connecting import new_container, publish
from tests.rigs.clients import PINS
from tests.rigs.model_server import call

pytestmark = pytest.mark.services


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_the_node_client_verifies_skills_runs_a_script_and_downloads_the_artifact(offline, mode):
    publish(offline.api, "greeter", {"greet.sh": "echo Hello, $1. > greeting.txt", "a logo.bin": b"\xff\0"})
    publish(offline.api, "unquoted", description="Use when: asked " + "🙂" * 1000)
    assert offline.node(PINS / "node/with_mcp.mjs", mode, "sh /skills/greeter/greet.sh Ada") == {
        "verified": [
            "skill://greeter/SKILL.md",
            "skill://greeter/a%20logo.bin",
            "skill://greeter/greet.sh",
            "skill://unquoted/SKILL.md",
        ],
        "read": "Hello, Ada.\n",
        "downloaded": "Hello, Ada.\n",
    }


def test_codex_connects_as_the_manual_says_and_uses_a_skill_in_a_container(offline):
    publish(offline.api, "greeter", {"greet.sh": "echo Hello, $1."}, description="Greets people.")
    there = {"container_id": new_container(offline.api)}
    script = offline.model.script(
        call("mcp__skillyard__create_container", {}),
        call("mcp__skillyard__shell", there | {"commands": ["sh /skills/greeter/greet.sh Ada > a; cat a"]}),
        "Done.",
    )
    (offline.folder / ".codex").mkdir()
    (offline.folder / ".codex/config.toml").write_text(CONFIG.format(model=script.name, url=offline.base_url))
    url = offline.base_url.removesuffix("/v1") + "/mcp"
    offline.codex("mcp", "add", "skillyard", "--url", url, "--bearer-token-env-var", "SKILLYARD_API_KEY")

    settings = ["mcp_servers.skillyard.required=true", 'mcp_servers.skillyard.default_tools_approval_mode="approve"']
    options = [word for setting in settings for word in ("--config", setting)]
    answer = offline.codex("exec", "--skip-git-repo-check", *options, "Greet Ada.", SKILLYARD_API_KEY=offline.api.key)
    made, ran = script.requests[-1].results
    assert (answer.strip(), "Greets people." in made, "Hello, Ada." in ran) == ("Done.", True, True), (made, ran)


def test_the_manuals_example_gets_a_link(api, model_server, tmp_path):
    publish(api, "sales-report")
    variables = {"SKILLYARD_URL": api.url, "SKILLYARD_API_KEY": api.key}
    *read, url = run_example("docs/mcp-server.md", tmp_path, model_server.script(), **variables).splitlines()
    assert "name: sales-report" in read
    assert httpx.get(url).text.endswith("/skills/sales-report/SKILL.md\n")
