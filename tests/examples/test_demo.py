import csv
import hashlib
import io
from collections import Counter
from fractions import Fraction

import openpyxl
import pytest

from skillyard import examples
from tests.rigs.model_server import say, shell
from tests.rigs.service import skillyard

REPORT = "/skills/sales-report/scripts/report.py workspace.db --table sales --out sales-report.xlsx"


def check_report(content):
    """Each sheet has a chart, and the totals of the sample, worked out here in another way."""
    with examples.SALES.open(newline="") as file:
        sales = list(csv.DictReader(file))
    book = openpyxl.load_workbook(io.BytesIO(content), data_only=True)
    for title, key, length in [("By product", "product", None), ("By month", "date", 7), ("By region", "region", None)]:
        units, revenue = Counter(), Counter()
        for sale in sales:
            for label in (sale[key][:length], "Total"):
                units[label] += int(sale["units"])
                revenue[label] += int(sale["units"]) * Fraction(sale["unit_price"])
        found = {label: figures for label, *figures in book[title].iter_rows(min_row=2, values_only=True)}
        assert found == {label: [units[label], float(revenue[label])] for label in units}
        (chart,) = book[title]._charts
        assert chart.series[0].val.numRef.f == f"'{title}'!$C$2:$C${len(units)}"


def test_the_main_job_with_the_official_sdk(api, model_server):
    client, folder = api.openai, examples.SKILLS / "sales-report"
    paths = [path for path in folder.rglob("*") if path.is_file()]
    skill = client.skills.create(files=[(str(path.relative_to(folder.parent)), path.read_bytes()) for path in paths])
    sales = client.files.create(file=examples.SALES, purpose="user_data")
    script = model_server.script(
        shell("cat /skills/sales-report/SKILL.md"), shell(REPORT), say("It is at /mnt/data/sales-report.xlsx.")
    )
    skills = [{"type": "skill_reference", "skill_id": skill.id}]

    response = client.responses.create(
        model=script.name,
        input="Make a sales report.",
        tools=[{"type": "shell", "environment": {"type": "container_auto", "skills": skills, "file_ids": [sales.id]}}],
    )

    assert skill.description in script.requests[0].text
    assert "# Sales report" not in script.requests[0].text and "# Sales report" in script.requests[1].results[0]
    (artifact,) = response.artifacts
    (citation,) = response.output[-1].content[0].annotations
    content = client.containers.files.content.retrieve(citation.file_id, container_id=citation.container_id).read()
    assert content == api.http.get(f"/artifacts/{artifact['digest']}").content
    assert artifact["digest"] == f"sha256:{hashlib.sha256(content).hexdigest()}"
    check_report(content)


def test_without_a_model_the_demo_says_so_and_touches_no_real_data(tmp_path):
    (tmp_path / "skillyard.toml").write_text('data_dir = "real"\n')
    done = skillyard("demo", cwd=tmp_path, env={"SKILLYARD_DATABASE_URL": "postgresql://127.0.0.1:1/real"})
    workbook = tmp_path / "skillyard-demo/sales-report.xlsx"
    for words in ("No model is configured", "/skills/sales-report/SKILL.md", "sales: 216 rows", str(workbook)):
        assert words in done.stdout
    assert hashlib.sha256(workbook.read_bytes()).hexdigest() in done.stdout
    assert sorted(path.name for path in tmp_path.iterdir()) == ["skillyard-demo", "skillyard.toml"]
    check_report(workbook.read_bytes())


@pytest.mark.slow
def test_with_a_model_the_agent_does_the_work(model_server, tmp_path):
    script = model_server.script(shell(REPORT), "The report is ready.")
    (tmp_path / "skillyard.toml").write_text(f'model_base_url = "{model_server.settings["model_base_url"]}"\n')
    done = skillyard("demo", "--out", "r.xlsx", cwd=tmp_path, env={"SKILLYARD_MODEL": script.name})
    assert f"$ {REPORT}" in done.stdout and "The report is ready." in done.stdout
    assert "sales (216 rows" in script.requests[0].text and "/skills/sales-report" in script.requests[0].text
    check_report((tmp_path / "r.xlsx").read_bytes())

    idle = skillyard("demo", "--model", model_server.script("No.").name, cwd=tmp_path, check=False)
    assert idle.returncode == 1 and "made no workbook" in idle.stderr
