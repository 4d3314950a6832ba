"""What git says of where a skill on the caller's disk comes from. All of this blocks."""

import subprocess
from pathlib import Path

from skillyard.skills.paths import is_junk
from skillyard.skills.provenance import MAX_LENGTHS, without_credentials


def source_of(skill: Path) -> str | None:
    """The address of `origin`, or else of the first remote. A skill that git ignores is no part of the repository."""
    listed = _git(skill, "config", "--get-regexp", r"^remote\..*\.url$").splitlines()
    # Of a remote's addresses, git fetches from the first.
    remotes = {key: address for key, _, address in (line.partition(" ") for line in reversed(listed))}
    if not remotes or _git(skill, "check-ignore", "--", str(skill.resolve())):
        return None
    return without_credentials(remotes.get("remote.origin.url") or listed[0].partition(" ")[2])


def revision_of(skill: Path) -> tuple[str | None, str | None]:
    """The commit that is checked out, and the subject of the last one that changed the skill."""
    commit, path = _git(skill, "rev-parse", "--verify", "--quiet", "HEAD"), f":(literal){skill.resolve()}"
    if not commit or _git(skill, "check-ignore", "--", str(skill.resolve())):
        return None, None
    changes = _git(skill, "status", "--porcelain", "--untracked-files=normal", "--", path)
    if changes or _uploads_ignored_files(skill, path):
        return f"{commit}-dirty", None
    subject = _git(skill, "log", "-1", "--no-show-signature", "--encoding=utf-8", "--format=%s", "--", path)
    return commit, "".join(filter(str.isprintable, " ".join(subject.split())))[: MAX_LENGTHS["note"]] or None


def _uploads_ignored_files(skill: Path, pathspec: str) -> bool:
    """A file that git ignores, such as `.env`, is uploaded although no commit holds it."""
    ignored = _git(skill, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--", pathspec)
    return any(path and not any(map(is_junk, path.split("/"))) for path in ignored.split("\0"))


def _git(skill: Path, *arguments: str) -> str:
    """Empty if git is not installed, or has no answer, as outside a repository."""
    folder = skill if skill.is_dir() else skill.parent
    try:
        done = subprocess.run(
            ["git", "--no-optional-locks", *arguments], cwd=folder, stdin=subprocess.DEVNULL, capture_output=True
        )
    except FileNotFoundError:
        return ""
    return done.stdout.decode(errors="replace").strip() if done.returncode == 0 else ""
