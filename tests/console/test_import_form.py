import sqlite3
from contextlib import closing

import pytest

from tests.console.test_pages import visit as visit

pytestmark = pytest.mark.slow


def test_a_preview_reads_any_format_and_a_refusal_keeps_the_options(visit, api, box, tmp_path):
    console = visit(api)

    def preview(name, content, /, **options):
        headers = {"x-csrf-token": console.token}
        return console.post(
            f"{box.path}/tables/preview", data=options, files={"files": (name, content)}, headers=headers
        )

    with closing(sqlite3.connect(tmp_path / "a.db")) as db:
        db.executescript("""CREATE TABLE "a""b" ("<c>", d); INSERT INTO "a""b" VALUES (x'00ff', 1e999)""")
    shown = preview("a.db", (tmp_path / "a.db").read_bytes()).raise_for_status().text
    assert "&lt;c&gt;" in shown and "binary" in shown
    assert "<td>Köln</td>" in preview("a.csv", "ort n\nKöln 1\n".encode("cp850"), encoding="cp850", delimiter=" ").text

    mistakes = {
        "types": ("zip", "a colon"),
        "header_row": ("-1", "whole number"),
        "primary_key": ("<b>", "columns are"),
    }
    for option, (typed, advice) in mistakes.items():
        shown = preview("a.csv", b"zip\n1\n", name="kept", **{option: typed}).text
        assert advice in shown and 'value="kept"' in shown and "<b>" not in shown, option
    assert api.get(f"{box.path}/tables")["tables"] == []
