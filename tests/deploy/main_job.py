"""The main job, for any installation: upload a skill, attach it to a run, download the workbook that it makes."""

import csv
import hashlib
import io
from decimal import Decimal
from types import SimpleNamespace

import openpyxl

from tests.rigs.docker import REPOSITORY
from tests.rigs.model_server import shell
from tests.rigs.packages import zipped
from tests.rigs.responses import hosted, respond
from tests.rigs.service import Api

EXAMPLES = REPOSITORY / "service/skillyard/examples"


def client(port, key):
    return Api(SimpleNamespace(url=f"http://127.0.0.1:{port}"), key)


def download(api, artifact):
    reply = api.http.get(f"/artifacts/{artifact['digest']}")
    assert f"sha256:{hashlib.sha256(reply.content).hexdigest()}" == artifact["digest"], reply.text
    return reply.content


def run_main_job(model_server, uploader, runner):
    """Returns the response. The two clients may talk to different replicas."""
    folder = EXAMPLES / "skills/sales-report"
    files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    skill = uploader.openai.skills.create(files=[("sales-report.zip", zipped(files))])
    sales = uploader.openai.files.create(file=EXAMPLES / "sales.csv", purpose="user_data")
    script = model_server.script(shell("/skills/sales-report/scripts/report.py sales.csv --out report.xlsx"), "Done.")
    tool = hosted(skills=[{"type": "skill_reference", "skill_id": skill.id}], file_ids=[sales.id])

    response = respond(runner, script, tools=[tool])

    assert "/skills/sales-report" in script.requests[0].text
    (artifact,) = response.artifacts
    workbook = openpyxl.load_workbook(io.BytesIO(download(uploader, artifact)), data_only=True)
    with open(EXAMPLES / "sales.csv", newline="") as rows:
        revenue = sum(int(row["units"]) * Decimal(row["unit_price"]) for row in csv.DictReader(rows))
    cells = (cell for row in workbook.worksheets[0].values for cell in row)
    assert float(revenue) in [round(cell, 2) for cell in cells if isinstance(cell, int | float)]
    return response
