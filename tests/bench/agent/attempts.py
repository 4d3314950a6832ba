"""Gives one task to a server's model, and checks what came of it."""

import re
import time
from dataclasses import dataclass

from tests.bench.agent.tasks import SKILL_ZIPS, SKILLS
from tests.rigs.packages import as_bytes
from tests.rigs.responses import hosted

MAX_CALLS = 4
MAX_ANSWER = 500
"""Characters. An answer that prints a whole file would state any value in it."""


@dataclass
class Attempt:
    solved: bool
    seconds: float
    transcript: list[str]


def publish_skills(api):
    for name, archive in SKILL_ZIPS.items():
        api.post("/skills", files={"files": (f"{name}.zip", archive)})


def attempt(api, task, **fields):
    """A task about skills gets all of the skills. `fields` go into the request."""
    uploads = [
        api.openai.files.create(file=(name, as_bytes(data)), purpose="user_data") for name, data in task.files.items()
    ]
    skills = [{"type": "skill_reference", "skill_id": name} for name in SKILL_ZIPS if task in SKILLS]
    shell = hosted(file_ids=[upload.id for upload in uploads], skills=skills)
    began = time.monotonic()
    body = {"input": task.prompt, "tools": [shell], "max_tool_calls": MAX_CALLS, **fields}
    reply = api.http.post("/responses", json=body, timeout=3600)
    seconds, response = time.monotonic() - began, reply.json()
    if response.get("error"):
        return Attempt(False, seconds, [f"error: {response['error']['message']}"])

    container = next(tool["environment"]["container_id"] for tool in response["tools"])
    checked = api.post(f"/containers/{container}/exec", {"commands": [task.check]})["output"][0]["outcome"]
    api.delete(f"/containers/{container}")
    answer = "".join(_text(item) for item in response["output"][-1:] if item["type"] == "message")
    solved = checked.get("exit_code") == 0 and (task.answer is None or states(answer, task.answer))
    return Attempt(solved, seconds, [f"{item['type']}: {_text(item)}" for item in response["output"]])


def states(answer, value):
    """Whether the value stands in the answer as a word of its own. A number may have separators, and `.00`."""
    plain = re.sub(r"(?<=\d),(?=\d{3})|(?<=\d)\.0+\b", "", answer)
    return len(answer) <= MAX_ANSWER and bool(re.search(rf"(?<![\w.]){value}(?!\w|\.\d)", plain, re.IGNORECASE))


def _text(item):
    match item["type"]:
        case "message":
            return "".join(part.get("text", "") for part in item["content"])
        case "shell_call":
            return "; ".join(item["action"]["commands"])
        case "shell_call_output":
            return "".join(result["stdout"] + result["stderr"] for result in item["output"])
    return ""
