import io

import openpyxl
import pytest

from skillyard import examples
from tests.rigs.containers import Box, made


@pytest.fixture
def box(api):
    """A container with every example, each uploaded with warnings as errors."""
    skills = []
    for folder in examples.SKILLS.iterdir():
        paths = [path for path in folder.rglob("*") if path.is_file()]
        files = [("files[]", (str(path.relative_to(folder.parent)), path.read_bytes())) for path in paths]
        skills.append({"type": "skill_reference", "skill_id": api.post("/skills?strict=true", files=files)["id"]})
    return Box.create(api, skills=skills)


def test_the_sales_report_keeps_labels_as_text_and_refuses_a_bad_record(box):
    report, header = "/skills/sales-report/scripts/report.py s.csv", "\ufeffDate,Region,Product,Units,Unit price\n"
    box.put("s.csv", header + "2026-01-05,North,=1+1 <&>,3,0.1\n")
    (artifact,) = box.exec(report)["artifacts"]
    label, _, revenue = openpyxl.load_workbook(io.BytesIO(box.download(artifact["digest"])))["By product"][2]
    assert (label.value, label.data_type, revenue.value) == ("=1+1 <&>", "s", 0.3)
    box.put("s.csv", header + "2026-01-05,North,Lamp,three,1\n")
    result = box.exec(report)
    assert "Record 1" in result["output"][0]["stderr"] and made(result) == []


def test_the_table_profile_counts_gaps_and_repeats(box):
    box.api.post(f"{box.path}/tables", files={"file": ("t.csv", "item,n\na|b,1\na|b,1\nc,\n")})
    lines = box.run("/skills/table-profile/scripts/profile.py").splitlines()
    assert lines[:3] == ["## t", "", "Rows: 3. Repeats of an earlier row: 1."]
    assert lines[6:8] == [r"| item | TEXT | 0 | 2 | a\|b | c | a\|b (2) |", "| n | INTEGER | 1 | 1 | 1 | 1 | 1 (2) |"]


def test_the_calendar_invite_is_in_utc_escaped_and_folded(box):
    invite = "/skills/calendar-invite/scripts/invite.py"
    box.run(f"{invite} 'Plan, {'é' * 60}' --start 2027-01-14T00:30+01:00 --minutes 45 --notes $'a\\nEND:VEVENT'")
    text = box.run("cat invite.ics")
    assert max(len(line.encode()) for line in text.split("\r\n")) <= 75
    lines = text.replace("\r\n ", "").split("\r\n")
    wanted = ["DTSTART:20270113T233000Z", "DTEND:20270114T001500Z", f"SUMMARY:Plan\\, {'é' * 60}"]
    assert lines[6:10] == [*wanted, "DESCRIPTION:a\\nEND:VEVENT"]
    assert "offset" in box.run(f"! {invite} x --start 2027-01-14T15:00 2>&1")
