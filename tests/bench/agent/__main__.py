import argparse
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from tests.bench.agent.attempts import attempt, publish_skills
from tests.bench.agent.tasks import GROUPS
from tests.rigs import llama
from tests.rigs.service import Server

TASKS = {task.name: task for tasks in GROUPS.values() for task in tasks}


def arguments():
    parser = argparse.ArgumentParser(prog="./run bench agent", description="Gives a real model 24 small tasks.")
    add = parser.add_argument
    add("tasks", nargs="*", metavar="TASK", help=f"by default all: {' '.join(TASKS)}")
    add("--base-url", help=f"an upstream, with its SKILLYARD_MODEL* variables; by default {llama.LARGER} on llama.cpp")
    add("--python", default=sys.executable, help="measure the Skillyard that this interpreter has installed")
    add("--threads", type=int, default=os.cpu_count(), help="for llama.cpp")
    add("--tuning", action="store_true", help="leave out the held-out tasks, and print each transcript")
    given = parser.parse_args()
    if unknown := set(given.tasks) - set(TASKS):
        parser.error(f"no such task: {' '.join(sorted(unknown))}")
    return given


def upstream(given, folder, stack):
    """The server's variables. Ours count only with `--base-url`, so that none sends traffic by accident."""
    if given.base_url:
        named = {name: value for name, value in os.environ.items() if name.startswith("SKILLYARD_MODEL")}
        return named | {"SKILLYARD_MODEL_BASE_URL": given.base_url}
    url = stack.enter_context(llama.larger(folder / "llama.log", given.threads))
    return {"SKILLYARD_MODEL_BASE_URL": url, "SKILLYARD_MODEL": llama.LARGER, "SKILLYARD_MODEL_VISION": "false"}


def unknown_to(python):
    """Release 0.1 builds nothing and shows no images, so it refuses the variables that turn those off."""
    version = subprocess.check_output([python, "-m", "skillyard", "--version"], text=True).split()[-1]
    return ("SKILLYARD_DEPENDENCIES", "SKILLYARD_MODEL_VISION") if version.startswith("0.1.") else ()


def table(solved):
    """`solved` says, by name, how each attempted task went."""

    def share(tasks):
        outcomes = [solved[task.name] for task in tasks if task.name in solved]
        return f"{sum(outcomes)} of {len(outcomes)}"

    rows = [["Tasks", "Used for tuning", "Held out", "All"], ["---", "--:", "--:", "--:"]]
    for group, tasks in [*GROUPS.items(), ("all", TASKS.values())]:
        tuned, held = ([task for task in tasks if task.held_out == held_out] for held_out in (False, True))
        rows.append([group.capitalize(), share(tuned), share(held), share(tasks)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main():
    given, solved = arguments(), {}
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as stack:  # What has been measured by then is still printed.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="skillyard-bench-")))
        server = Server(folder, upstream(given, folder, stack), given.python, unknown_to(given.python))
        api = stack.enter_context(closing(server.start())).api
        publish_skills(api)
        for task in map(TASKS.get, given.tasks or TASKS):
            if not (given.tuning and task.held_out):
                done = attempt(api, task)
                solved[task.name] = done.solved
                print(f"{task.name}: {'solved' if done.solved else 'failed'} in {done.seconds:.0f} s", file=sys.stderr)
                for line in done.transcript if given.tuning else []:
                    print(f"    {line[:400]!r}", file=sys.stderr)
    print(table(solved))


main()
