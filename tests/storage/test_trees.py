import pytest
from hypothesis import given
from hypothesis import strategies as st

from skillyard.errors import TooLarge
from skillyard.storage import trees
from skillyard.storage.digests import digest_of
from skillyard.storage.tree_format import HEADER, Entry, children, decode, encode
from skillyard.storage.trees import EMPTY, build, expand


def file(content=b"", executable=False):
    return Entry("file", digest_of(content), len(content), executable)


def text(raw):
    return raw.decode("utf-8", "surrogateescape")


names = st.binary(min_size=1, max_size=12).filter(lambda n: not set(n) & {0, 47} and n not in (b".", b"..")).map(text)
leaves = st.one_of(
    st.builds(file, st.binary(max_size=4), st.booleans()),
    st.builds(lambda name: Entry("link", target=f"../{name}"), names),
    st.just(Entry("folder")),
)
paths = st.lists(st.sampled_from("abc"), min_size=1, max_size=3).map("/".join)


class Memory:
    def __init__(self):
        self.trees = {EMPTY: {}}

    def apply(self, changes, base=EMPTY):
        root, written = build(changes, base, self.trees.__getitem__)
        self.trees |= {digest: decode(content) for digest, (content, _) in written.items()}
        self.written = len(written)
        return root

    def walk(self, root, **options):
        return expand(root, self.trees.__getitem__, **options)


@given(st.dictionaries(names, leaves, max_size=8))
def test_any_folder_round_trips_in_the_order_of_its_names_bytes(entries):
    decoded = decode(encode(entries))
    assert decoded == entries
    assert list(decoded) == sorted(entries, key=lambda name: name.encode("utf-8", "surrogateescape"))


@given(st.dictionaries(names, leaves, max_size=8))
def test_the_quick_reading_finds_every_digest_that_a_tree_names(entries):
    named = [{entry.digest for entry in entries.values() if entry.kind == kind} for kind in ("folder", "file")]
    assert list(map(set, children(encode(entries)))) == named
    with pytest.raises(ValueError, match="entries"):
        children(encode(entries) + b"device 0 0 x\n")


@given(st.dictionaries(names, leaves, min_size=1, max_size=3), st.data())
def test_changed_bytes_are_refused_or_are_another_folder(entries, data):
    content = bytearray(encode(entries))
    content[data.draw(st.integers(0, len(content) - 1))] ^= data.draw(st.integers(1, 255))
    try:
        assert decode(bytes(content)) != entries
    except ValueError as error:
        assert str(error)


@pytest.mark.parametrize(
    "lines",
    [
        "file 0 {d} ..\n",
        "file 0 {d} a%2Fb\n",
        "file 0 {d} a%00\n",
        "file 0 {d} b\nfile 0 {d} a\n",
        "file 0 {d} a\nfile 0 {d} a\n",
        "file 00 {d} a\n",
        "file 0 {d} %61\n",
        "file 0 {d} a",
        "file 0 sha256:00 a\n",
        "link 1 b a\n",
        "fifo 0 {d} a\n",
        "file 0 {d} " + "a" * 256 + "\n",
    ],
)
def test_only_the_canonical_form_is_read(lines):
    with pytest.raises(ValueError):
        decode((HEADER + lines.format(d=EMPTY)).encode())


@given(st.lists(st.tuples(paths, st.none() | leaves), max_size=10))
def test_changes_one_at_a_time_give_the_tree_of_their_result(steps):
    memory, root, expected = Memory(), EMPTY, {}
    for path, entry in steps:
        root = memory.apply({path: entry}, root)
        if not (entry == Entry("folder") == expected.get(path)):
            expected = {p: e for p, e in expected.items() if not f"{p}/".startswith(f"{path}/")}
        if entry is not None:
            expected |= {path[:end]: Entry("folder") for end in range(1, len(path), 2)} | {path: entry}
    assert set(memory.walk(root)) == set(expected)
    assert root == Memory().apply(expected)


def test_one_change_rewrites_one_path():
    memory = Memory()
    base = memory.apply({f"{a}/{b}/f": file(f"{a}{b}".encode()) for a in range(10) for b in range(10)})
    changed = memory.apply({"3/4/f": file(b"longer")}, base)
    assert memory.written == 3
    assert memory.walk(changed)["3"].size == 9 * 2 + 6


def test_a_few_trees_that_name_billions_of_paths_are_refused():
    memory = Memory()
    root = memory.apply({"f": file()})
    for _ in range(40):
        root = memory.apply({"a": Entry("folder", root), "b": Entry("folder", root)})
    with pytest.raises(TooLarge, match="1,000 entries"):
        memory.walk(root, limit=1000)


def test_deep_nesting_is_refused():
    with pytest.raises(TooLarge, match="nested"):
        build({"a/" * 2000 + "f": file()})


@pytest.mark.anyio
async def test_a_folder_larger_than_the_cache_is_not_parsed_again_for_each_change(storage, monkeypatch):
    monkeypatch.setattr(trees, "_CACHED_ENTRIES", 100)
    folders, parsed = trees.Trees(storage.blobs), []
    monkeypatch.setattr(trees, "decode", lambda content: parsed.append(content) or decode(content))
    async with storage.blobs.pinned("p") as pins:
        after = await folders.write(pins, {str(n): file() for n in range(1000)})
        for n in range(3):
            before, after = after, await folders.update(pins, after, {"0": file(bytes(n + 1))})
            assert await folders.read("p", before) != await folders.read("p", after)
    assert parsed == []
