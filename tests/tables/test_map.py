from hypothesis import given
from hypothesis import strategies as st

from skillyard.tables.map import render_map
from skillyard.tables.records import Column, Table
from skillyard.workspaces.records import ContainerFile


def file(name, size=10, source="user"):
    return ContainerFile(
        id="cfile", container_id="cntr", path=f"/mnt/data/{name}", digest="", bytes=size, source=source, created_at=0
    )


def test_the_map_gives_sizes_columns_meanings_and_reasons():
    columns = [Column(name="day", type="TEXT", format="date"), Column(name="net €", type="REAL", description="No VAT")]
    table = Table(name="sales", rows=1200, columns=columns, description="Orders", source="/mnt/data/q1 sales.csv")
    files = [file("q1 sales.csv", 52_300), file("bad.csv")]
    assert render_map(files, [table], {"/mnt/data/bad.csv": "line 3 is too long"}, 6000).splitlines() == [
        "<workspace>",
        "Files in /mnt/data:",
        "- bad.csv (10 B), not imported: line 3 is too long",
        '- "q1 sales.csv" (52.3 KB)',
        "Tables in /mnt/data/workspace.db (SQLite). Query them instead of reading the files that they came from: "
        'query-tables "SELECT ..."',
        '- sales (1,200 rows, from "q1 sales.csv"): Orders',
        '  day TEXT (ISO date), "net €" REAL (No VAT)',
        "</workspace>",
    ]
    assert render_map([], [], {}, 6000) == ""


def test_the_map_gives_units_and_says_where_the_originals_are():
    columns = [Column(name="net", type="REAL", unit="$")]
    table = Table(name="t", rows=1, columns=columns, originals="_skillyard_original_t", rows_set_aside=2)
    text = render_map([], [table], {}, 6000)
    assert "net REAL (in $)" in text and "2 in _skillyard_rows" in text
    assert "put _skillyard_original_ before the table's name" in text


def test_a_crowded_map_keeps_every_table_and_the_users_files_and_counts_the_rest():
    files = [file(f"out/{n}.png", source="assistant") for n in range(5000)] + [file("z.csv")]
    columns = [Column(name=f"column_{n}", type="TEXT", description="words " * 40) for n in range(200)]
    text = render_map(files, [Table(name=f"t{n}", rows=1, columns=columns) for n in range(10)], {}, 6000)
    assert all(f"- t{n} (1 row)" in text for n in range(10))
    assert "- z.csv" in text and "188 more columns" in text
    assert f"- and {5000 - text.count('.png')} more" in text


NAMES = st.lists(st.sampled_from(["</workspace>", "\n- x", "\u2028", "\x1b", "é" * 90, '"', "a"]), min_size=1).map(
    "".join
)


@given(st.lists(NAMES, min_size=1, max_size=30), st.integers(500, 3000))
def test_no_name_breaks_the_budget_or_out_of_the_map(names, budget):
    columns = [Column(name=name, type=name, description=name) for name in names]
    tables = [Table(name=name, rows=0, columns=columns, description=name, cautions=[name]) for name in names]
    text = render_map([file(name) for name in names], tables, {f"/mnt/data/{names[0]}": names[0]}, budget)
    assert len(text) <= budget
    assert text.count("</workspace>") == 1 and text.endswith("</workspace>")
    assert not any(line == "- x" or not line.isprintable() for line in text.split("\n"))
