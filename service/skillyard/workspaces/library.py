"""What a shell call needs from a container's library: the skills that it names, and the results of `find-skills`.

A container cannot reach the service, so both are read from the commands before they run.
"""

import re
import shlex
from collections.abc import Awaitable, Callable, Sequence
from posixpath import basename

from skillyard.skills.references import ResolvedSkill
from skillyard.skills.search.service import MAX_QUERY
from skillyard.workspaces.calls import ShellCall
from skillyard.workspaces.catalogue import search_results
from skillyard.workspaces.records import AttachedSkill
from skillyard_workers.guest.layout import SKILLS

FIND_SKILLS = "find-skills"
MAX_PLACED = 200

_RESULTS = 8
_NAMED = re.compile(rf"""(?:{SKILLS}/|\bread-skill[ \t]+)['"]?([a-z0-9-]+)""")
# Words and quoted text, up to an operator. Anything that the shell would expand ends the query too.
_FIND = re.compile(rf"""\s*{FIND_SKILLS}((?:[ \t](?:'[^']*'|"[^"$`\\]*"|[^;&|<>()'"$`\\\n])*)?)(?=$|[;&|>\n])""")

Find = Callable[[str, int], Awaitable[list[ResolvedSkill]]]


def named_by(call: ShellCall) -> set[str]:
    """The folders below /skills that the call mentions."""
    texts = [*call.commands, call.cwd or "", call.stdin or "", *call.env.values()]
    return {slug for text in texts for slug in _NAMED.findall(text)}


def is_search(command: str) -> bool:
    return bool(_FIND.match(command))


async def answer(command: str, find: Find) -> str:
    """If the command starts with `find-skills`, that part becomes a command that prints the results."""
    if not (found := _FIND.match(command)):
        return command
    query, rest = " ".join(shlex.split(found[1])), command[found.end() :]
    if not query.strip() or len(query) > MAX_QUERY:
        return f"(echo 'Give {FIND_SKILLS} a few words, at most {MAX_QUERY} characters.' >&2; exit 2) {rest}"
    return f"printf %s {shlex.quote(search_results(await find(query, _RESULTS)))} {rest}"


def slugs_of(skills: Sequence[AttachedSkill], *, from_library: bool) -> set[str]:
    return {basename(skill.path) for skill in skills if skill.from_library == from_library}
