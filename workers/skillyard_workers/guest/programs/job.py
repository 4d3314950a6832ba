"""usage: job list
       job wait N [SECONDS]   print the job's new output until it ends, or for SECONDS; exit with its status
       job stop N             end the job and all that it started"""  # fmt: skip

from __future__ import annotations

import sys
import time
from pathlib import Path

JOBS = Path(sys.argv[0]).parent.parent / "jobs"


def ending(job: Path) -> tuple[int, str] | None:
    path = job / "ending"
    status, _, words = (path.read_text() if path.exists() else "").strip().partition(" ")
    return (int(status), words) if words else None


def show_new_output(job: Path) -> None:
    for name, out in (("stdout", sys.stdout.buffer), ("stderr", sys.stderr.buffer)):
        mark = job / f"{name}.shown"
        if (job / name).exists():
            with (job / name).open("rb") as kept:
                kept.seek(int(mark.read_text() or 0) if mark.exists() else 0)
                while chunk := kept.read(1 << 16):
                    out.write(chunk)
                    out.flush()
                mark.write_text(str(kept.tell()))


def wait(job: Path, seconds: float) -> int:
    deadline = time.monotonic() + seconds
    while True:
        end = ending(job)
        show_new_output(job)
        if end or time.monotonic() >= deadline:
            status, words = end or (0, "is still running")
            print(f"job {job.name} {words}", file=sys.stderr)
            return status
        time.sleep(0.05)


def main(verb: str = "", number: str = "", seconds: str = "inf", *extra: str) -> int | str | None:
    if verb == "list":
        for job in sorted(JOBS.glob("*"), key=lambda job: (len(job.name), job.name)):
            command = " ".join((job / "command").read_text(errors="replace").split())
            print(job.name, (ending(job) or (0, "is running"))[1], command, sep="\t")
        return 0
    if verb not in ("wait", "stop") or extra or not number.isdigit():
        return __doc__
    job = JOBS / number
    if not job.is_dir():
        return f"job: there is no job {number}. Jobs end when their container goes to sleep."
    if verb == "stop":
        (job / "stop").touch()
        wait(job, 30)
        return 0
    try:
        limit = float(seconds)
    except ValueError:
        return __doc__
    return wait(job, limit)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
