"""Other people's MCP clients, unmodified, in a network with only loopback."""

import pytest

from tests.mcp.connecting import publish
from tests.rigs.clients import PINS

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
