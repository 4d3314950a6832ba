"""Runs in a sandbox. Makes random file operations, and answers with a full walk of the workspace.

Arguments: a seed and a number of operations; or `serve`, to take those from /tmp/orders and keep files open meanwhile.
"""

import json
import mmap
import os
import random
import shutil
import stat
import sys
from contextlib import suppress
from pathlib import Path

descriptors, mappings = [], []


def operate(rng):
    a, b = ("/".join([*rng.choices("de", k=rng.randint(0, 2)), rng.choice("xxyyzde")]) for _ in range(2))
    files = sorted(path for path, (content, *_) in walk(skip="many").items() if content[:2] not in ("fo", "->"))
    old, data = rng.choice([*files, f"many/{rng.randint(1, 3)}"]), b"%04d" % rng.randrange(10_000)

    def write(path):
        Path(path).write_bytes(data)

    def keep_time():
        before = os.stat(old)
        write(old)
        os.utime(old, ns=(before.st_atime_ns, before.st_mtime_ns))

    def map_file():
        with open(old, "r+b") as file:
            mappings.append(mmap.mmap(file.fileno(), 4))

    def through_mapping():
        if mappings:
            rng.choice(mappings)[:] = data

    rng.choice(
        [
            *[lambda: write(a), lambda: os.makedirs(os.path.dirname(a))] * 3,
            *[lambda: os.link(old, a), map_file, through_mapping] * 2,
            lambda: write(old),
            keep_time,
            lambda: (os.link(old, a), write(a), os.unlink(a)),
            lambda: (write(a), os.rename(a, old)),
            lambda: os.rename(old, a),
            lambda: os.rename(os.path.dirname(a), os.path.dirname(b)),
            lambda: os.unlink(old),
            lambda: shutil.rmtree(a),
            lambda: (shutil.rmtree(os.path.dirname(a)), os.mkdir(os.path.dirname(a)), write(a)),
            lambda: os.symlink("/nowhere", a),
            lambda: os.truncate(old, 8),
            lambda: os.chmod(rng.choice([old, os.path.dirname(a)]), rng.choice([0o700, 0o755])),
            lambda: os.utime(rng.choice([old, os.path.dirname(a)]), ns=(0, rng.randrange(10**9) * 10**9)),
            lambda: descriptors.append(os.open(old, os.O_WRONLY)),
            lambda: descriptors and os.write(rng.choice(descriptors), data),
            lambda: descriptors and os.close(descriptors.pop(0)),
            lambda: mappings and mappings.pop(0).close(),
        ]
    )()


def walk(folder="", skip=None):
    found = {}
    for name in set(os.listdir(folder or ".")) - {skip}:
        path, info = folder + name, os.lstat(folder + name)
        if is_folder := stat.S_ISDIR(info.st_mode):
            content = "folder"
            found.update(walk(path + "/"))
        else:
            content = f"-> {os.readlink(path)}" if stat.S_ISLNK(info.st_mode) else Path(path).read_bytes().hex()
        found[path] = [content, info.st_mode & 0o777, info.st_mtime_ns, info.st_nlink > 1 and not is_folder]
    return found


def work(seed, count):
    rng = random.Random(seed)
    for _ in range(int(count)):
        with suppress(OSError, ValueError):
            operate(rng)
    return json.dumps(walk())


if __name__ == "__main__":
    if sys.argv[1] != "serve":
        print(work(*sys.argv[1:]))
    while sys.argv[1] == "serve" and (order := Path("/tmp/orders").read_text().split()):
        Path("/tmp/answers").write_text(work(*order))
