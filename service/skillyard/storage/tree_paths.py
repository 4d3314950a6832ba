"""From paths to trees, and back. It touches no store, so a client can compute a skill's digest with it."""

from collections import defaultdict
from collections.abc import Callable, Mapping

from skillyard.errors import TooLarge
from skillyard.storage.digests import digest_of
from skillyard.storage.tree_format import EMPTY, EditedFolder, Entry

MAX_DEPTH = 256
MAX_ENTRIES = 2_000_000

Folder = Mapping[str, Entry]
Changes = Mapping[str, Entry | None]


def build(
    changes: Changes, base: str = EMPTY, read: Callable[[str], Folder] = lambda _: {}
) -> tuple[str, dict[str, tuple[bytes, Folder]]]:
    """The digest of `base` with `changes` applied, and each rewritten tree by its digest. Stores nothing.

    None removes a path and all below it. Missing parents are made. `Entry("folder")` makes sure that there is a
    folder, and keeps what is in it; a folder entry with a digest puts that tree there.
    """
    written: dict[str, tuple[bytes, Folder]] = {}

    def rewrite(digest: str, changes: Changes, depth: int) -> Entry:
        if depth > MAX_DEPTH:
            raise _too_deep()
        entries = EditedFolder({} if digest == EMPTY else read(digest))
        below: defaultdict[str, dict[str, Entry | None]] = defaultdict(dict)
        for path, entry in changes.items():
            name, nested, rest = path.partition("/")
            if nested:
                below[name][rest] = entry
            elif entry is not None and entry.kind == "folder" and entry.digest == EMPTY:
                below.setdefault(name, {})
            else:
                entries.put(name, entry)
        for name, inner in below.items():
            current = entries.get(name)
            if current is not None and current.kind == "folder":
                if inner:
                    entries.put(name, rewrite(current.digest, inner, depth + 1))
            elif any(inner.values()) or changes.get(name) == Entry("folder"):
                entries.put(name, rewrite(EMPTY, inner, depth + 1))
        content = entries.encode()
        digest = digest_of(content)
        written[digest] = content, entries
        return Entry("folder", digest, sum(entry.size for entry in entries.values()))

    return rewrite(base, changes, 0).digest, written


def expand(root: str, read: Callable[[str], Folder], limit: int = MAX_ENTRIES) -> dict[str, Entry]:
    """Every path below `root`, each folder before its contents. A few small trees can name billions of paths."""
    found: dict[str, Entry] = {}

    def visit(digest: str, prefix: str, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise _too_deep()
        for name, entry in sorted(read(digest).items()):
            found[prefix + name] = entry
            if len(found) > limit:
                raise TooLarge(f"The folder holds more than {limit:,} entries.", code="tree_too_large")
            if entry.kind == "folder":
                visit(entry.digest, f"{prefix}{name}/", depth + 1)

    visit(root, "", 0)
    return found


def _too_deep() -> TooLarge:
    return TooLarge(f"Folders are nested more than {MAX_DEPTH} deep.", code="tree_too_deep")
