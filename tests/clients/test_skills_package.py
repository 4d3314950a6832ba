"""npm's `skills` package, as `npx skills` runs it."""

import pytest

from tests.rigs.clients import node, node_clients
from tests.rigs.packages import Symlink, manifest, skill_zip

pytestmark = pytest.mark.services


def publish(api, name, files=None, **fields):
    api.post(
        "/skills?upsert=true", files={"files": ("s.zip", skill_zip(name, files, **fields))}, data={"default": True}
    )


def test_it_installs_from_a_feed_picks_up_an_update_and_gets_nothing_once_the_feed_is_revoked(offline):
    def skills(*arguments):
        """What it prints, whatever its exit status."""
        command = ("sh", "-c", '"$@" 2>&1; true', "-", node(), node_clients() / "skills/bin/cli.mjs", *arguments)
        return offline.run(*command, DISABLE_TELEMETRY="1")

    api, installed = offline.api, offline.folder / ".agents/skills"
    publish(api, "notes")
    publish(api, "report", {"scripts/make.py": "print(1)", "make.py": Symlink("scripts/make.py")})
    feed = api.post("/feeds", {})
    url = feed["url"].replace(api.url, offline.base_url.removesuffix("/v1"))  # The address inside the namespace.

    printed = skills("add", url, "--agent", "codex", "--yes")
    assert sorted(path.name for path in installed.glob("*")) == ["notes", "report"], printed
    assert (installed / "notes/SKILL.md").read_text() == manifest("notes")
    assert (installed / "report/make.py").read_text() == "print(1)"

    publish(api, "report", {"scripts/make.py": "print(2)"})
    printed = skills("update", "--project", "--yes")
    assert "Updated report" in printed and "Updated notes" not in printed
    assert (installed / "report/scripts/make.py").read_text() == "print(2)"

    publish(api, "report", {"scripts/make.py": "print(3)"})
    publish(api, "later")
    api.delete(f"/feeds/{feed['id']}")
    assert "Failed to check" in skills("update", "--project", "--yes")
    assert "404" in skills("add", url, "--agent", "codex", "--yes")
    assert (installed / "report/scripts/make.py").read_text() == "print(2)" and not (installed / "later").exists()
