"""The vectors in docs/formats.md are permanent. They are checked by the page's own rules, and against the code."""

import hashlib
import json
import re
from pathlib import Path

import msgspec

from skillyard.journal.events import Event, first_fault, seal
from skillyard.storage.trees import Entry, build

PAGE = (Path(__file__).parents[2] / "docs/formats.md").read_text()


def digest(content):
    return "sha256:" + hashlib.sha256(content).hexdigest()


def test_the_tree_vectors_are_what_the_code_writes():
    vectors = dict(re.findall(r"`(sha256:\w+)`:\n\n```text\n(.*?)```", PAGE, re.S))
    _, written = build(
        {
            "hello.txt": Entry("file", digest(b"hello\n"), 6),
            "bin/run": Entry("file", digest(b"#!/bin/sh\n"), 10, executable=True),
            "café 100%": Entry("link", target="hello.txt"),
            "empty": Entry("folder"),
        }
    )
    assert vectors == {name: content.decode() for name, (content, _) in written.items()}
    assert [digest(text.encode()) for text in vectors.values()] == list(vectors)


def test_the_event_vector_follows_the_stated_rules_and_is_what_the_code_writes():
    lines = re.search(r"```jsonl\n(.*?)\n```", PAGE, re.S)[1].encode().split(b"\n")
    for line in lines:
        event = json.loads(line)
        header = {name: event[name] for name in ("agent", "body_digest", "parent", "time", "type", "v")}
        assert digest(json.dumps(header, separators=(",", ":")).encode()) == event["id"]
    assert digest(lines[0].partition(b'"body":')[2][:-1]) == json.loads(lines[0])["body_digest"]

    assert msgspec.json.encode(seal(None, "note", {"text": "héllo"}, time="2026-01-02T03:04:05.000006Z")) == lines[0]
    assert first_fault(msgspec.json.decode(line, type=Event) for line in lines) is None
