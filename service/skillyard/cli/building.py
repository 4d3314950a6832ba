"""Shows a build of a skill's dependencies on a terminal."""

from __future__ import annotations

from typing import TYPE_CHECKING

from skillyard.cli.output import size

if TYPE_CHECKING:
    from skillyard.client.types.skills import Build, Lock


def summary(build: Build) -> str:
    """One line, such as "built 3 Python packages and 1 npm package, 12 MB"."""
    if build.status != "ready" or build.lock is None:
        return "the build failed" if build.error else "nothing to build"
    counts = {"Python": len(build.lock.python), "npm": len(_npm_pins(build.lock))}
    parts = [f"{count} {kind} package{'' if count == 1 else 's'}" for kind, count in counts.items() if count]
    return f"built {' and '.join(parts)}, {size(build.bytes or 0)}"


def pins(build: Build) -> list[str]:
    if (lock := build.lock) is None:
        return []
    return [f"{each.name}=={each.version}" for each in lock.python] + _npm_pins(lock)


def _npm_pins(lock: Lock) -> list[str]:
    packages = lock.npm.package_lock.get("packages", {}) if lock.npm else {}
    return [f"{path.rpartition('node_modules/')[2]}@{each.get('version')}" for path, each in packages.items() if path]
