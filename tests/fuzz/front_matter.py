"""The front matter of SKILL.md. An input is the file."""

import contextlib
import json
import re

import yaml

from skillyard.errors import InvalidRequest
from skillyard.skills import frontmatter
from skillyard.skills.names import MAX_SLUG, slug
from tests.fuzz.inputs import MARKS, repeat, stretch, within
from tests.rigs.packages import manifest


def check(data):
    content = stretch(data, 2000)
    with within(seconds=5):
        try:
            found = frontmatter.read_manifest(content, "SKILL.md")
        except InvalidRequest as error:
            line = re.match(rb"SKILL\.md, line (\d+): ", error.message.encode())
            assert line and 1 <= int(line[1]) <= len(content) + 1 and len(error.message) < 1000
            return False
    texts = list(texts_in(found.fields))
    assert not any(b"\0" in text.encode() for text in texts), "PostgreSQL could not store this"
    assert sum(map(len, texts)) <= 200 * frontmatter.MAX_VALUES
    assert found.lines.keys() == found.fields.keys()
    if isinstance(name := found.fields.get("name"), str):
        assert re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", slug(name)) and len(slug(name)) <= MAX_SLUG
        assert slug(slug(name)) == slug(name)
    check_written_again(found.fields)
    check_saved_on_windows(content, found)
    return True


def texts_in(value, depth=0):
    assert depth <= frontmatter.MAX_DEPTH
    if isinstance(value, str):
        yield value
    else:
        for inner in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from texts_in(inner, depth + 1)


def check_written_again(fields):
    """Valid YAML is read as it stands. Only a name or description that is not text may be repaired."""
    if len(json.dumps(fields)) < 5000 and all(isinstance(fields.get(key, ""), str) for key in ("name", "description")):
        written = yaml.dump(fields, Dumper=yaml.CSafeDumper, default_style='"')
        again = frontmatter.read_manifest(f"---\n{written}---\n".encode(), "SKILL.md")
        assert (again.fields, again.warnings) == (fields, ())


def check_saved_on_windows(content, found):
    with contextlib.suppress(UnicodeDecodeError):
        saved = re.sub(r"\r?\n", "\r\n", content.decode()).encode("utf-16")
        assert frontmatter.read_manifest(saved, "SKILL.md") == found


SEEDS = [
    manifest().encode(),
    manifest(description="Café menus").encode("cp1252"),
    manifest(description="Café menus").encode("utf-16"),
    manifest("'报告'", 'Use when: "asked"\n  Triggers: [a', "metadata:\n\tauthor:\xa0me\n").encode(),
    manifest("&n demo", "|-\n  Two\n  lines", 'also: [*n, {a: "\\U0001F642"}]\nname: !!str again # why\n').encode(),
    manifest(extra=f"? {repeat('{? ', 1)}'key'{repeat(': a}', 1)}\n: value\nlist:\n{repeat('- ', 1)}x\n").encode(),
]
WORDS = [
    *MARKS,
    *(
        b"---\n",
        b"...\n",
        b"name: ",
        b"description: ",
        b"\n  ",
        b"- ",
        b"? ",
        b": ",
        b"&a ",
        b"*a",
        b"!!",
        b"!<",
        b">+2",
    ),
    *(b"%YAML 1.1\n", b"%TAG ! ", b"\\ud800", b"\\0", b"\\U", b"%ff", b"\xc2\x85", b"\xe2\x80\xa8", b"\xef\xbb\xbf"),
]
