"""Trees, as they come in an archive. An input is the lines below the header, with `@` for a digest."""

from skillyard.storage import tree_format
from skillyard.storage.tree_format import EMPTY, HEADER, raw
from tests.fuzz.inputs import MARKS, repeat, stretch, within


def check(data):
    content = HEADER.encode() + stretch(data, 10_000).replace(b"@", EMPTY.encode())
    with within(seconds=1):
        try:
            entries = tree_format.decode(content)
        except ValueError:
            return False
    names = list(map(raw, entries))
    assert names == sorted(set(names)) and len(names) == content.count(b"\n") - 1
    for name, entry in zip(names, entries.values(), strict=True):
        assert name not in (b".", b"..") and 0 < len(name) <= 255 and not set(name) & set(b"/\0")
        assert entry.kind != "link" or (0 < len(raw(entry.target)) < 4096 and "\0" not in entry.target)
    assert tree_format.encode(dict(reversed(entries.items()))) == content, "one folder has two digests"
    return True


SEEDS = [
    b"",
    b"file 3 @ a%20b\nexec 10 @ caf%C3%A9\nfolder 0 @ data\nlink 0 ../%FF z\n",
    f"link 0 {repeat('../', 10)} {repeat('%C3%A9', 6)}\n".encode(),
]
WORDS = [*MARKS, b"file 0 @ ", b"link 0 ", b"%2F", b"%00", b"%2E", b"%25", b"%ED%A0%80", b"..", b"\r\n"]
