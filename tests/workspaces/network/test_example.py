"""Follows docs/workflow.md."""

import json
import subprocess
import sys
from pathlib import Path

import openpyxl

from tests.rigs import programs
from tests.rigs.service import clean_environment

REPOSITORY = Path(__file__).parents[3]
TOKEN = "tok-6a0f3b8e51d7c294"
ORDERS = [
    {"date": "2026-03-01", "region": "East", "product": "Lamp", "units": 3, "unit_price": 20.5},
    {"date": "2026-03-09", "region": "West", "product": "Desk", "units": 2, "unit_price": 310},
    {"date": "2026-04-02", "region": "East", "product": "Lamp", "units": 10, "unit_price": 19},
]


def test_the_example_goes_from_an_authenticated_api_to_a_workbook(online, sites, tmp_path):
    programs.debian("curl")
    sites.pages["/orders"] = lambda visit: (
        visit.reply(json.dumps(ORDERS))
        if visit.headers["Authorization"] == f"Bearer {TOKEN}"
        else visit.reply(status=401)
    )
    online.cli("skills", "publish", REPOSITORY / "service/skillyard/examples/skills/sales-report")
    online.cli("secrets", "set", "ORDERS_TOKEN", "--domain", "api.test", input=TOKEN)
    runner = online.server.project(online.project, scopes=["run"])

    done = subprocess.run(
        [sys.executable, REPOSITORY / "docs/examples/orders_report.py", "https://api.test/orders", tmp_path / "r.xlsx"],
        env=clean_environment() | {"SKILLYARD_URL": runner.url, "SKILLYARD_API_KEY": runner.key},
        capture_output=True,
        text=True,
    )

    assert done.stderr == ""
    assert done.stdout.splitlines() == [
        "Desk: 620.00",
        "Lamp: 251.50",
        "allowed: GET api.test/orders, status 200, secrets ['ORDERS_TOKEN']",
    ]
    assert done.stdout.replace("api.test", "api.example.com") in (REPOSITORY / "docs/workflow.md").read_text()
    workbook = openpyxl.load_workbook(tmp_path / "r.xlsx", data_only=True)
    numbers = {cell for sheet in workbook for row in sheet.values for cell in row}
    assert {620, 251.5, 871.5} <= numbers
