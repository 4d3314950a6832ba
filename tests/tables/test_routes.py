import csv
import io
import json
import threading
import time

import httpx
import psutil
import pytest

from tests.rigs.containers import Box, made, refusal
from tests.rigs.tables import xlsx

SALES = "id,code,amount\n1,007,2.5\n2,1.10,4\n"


def send(box, content=SALES, filename="sales.csv", **options):
    fields = {name: value if isinstance(value, str) else json.dumps(value) for name, value in options.items()}
    return box.api.http.post(f"{box.path}/tables", files={"file": (filename, content)}, data=fields)


def load(box, *arguments, **options):
    reply = send(box, *arguments, **options)
    assert reply.status_code == 200, reply.text
    return reply.json()


def ask(box, sql, **fields):
    return box.api.http.post(f"{box.path}/query", json={"sql": sql, **fields})


def rows(box, sql, **fields):
    return box.api.post(f"{box.path}/query", {"sql": sql, **fields})["rows"]


def listed(box):
    return {table["name"]: table for table in box.api.get(f"{box.path}/tables")["tables"]}


def test_an_import_is_listed_logged_and_no_artifact(box):
    assert listed(box) == {}
    assert rows(box, "SELECT 1") == [[1]]
    options = {"description": "Orders", "descriptions": {"amount": "In euros"}, "indexes": [["code", "amount"]]}
    (table,) = load(box, primary_key="id", **options)["tables"]
    assert (table["name"], table["rows"], table["description"]) == ("sales", 2, "Orders")
    assert table["columns"][2] == {
        "name": "amount",
        "type": "REAL",
        "description": "In euros",
        "format": None,
        "unit": None,
    }
    assert listed(box) == {"sales": table}
    assert rows(box, "SELECT * FROM sales") == [[1, "007", 2.5], [2, "1.10", 4.0]]
    assert "USING COVERING INDEX" in str(rows(box, "EXPLAIN QUERY PLAN SELECT amount FROM sales WHERE code = 'x'"))
    assert made(box.exec("true")) == []
    assert box.run("ls -A") == "workspace.db\n"
    assert "tables.imported" in [event["type"] for event in box.events()]
    assert listed(box.fork()) == {"sales": table}


def test_an_uploaded_file_is_imported_by_its_id(api, box):
    file = api.openai.files.create(file=("Plan.xlsx", xlsx(A=[["n"], [1]], B=[["n"], [2]])), purpose="user_data")
    assert len(api.post(f"{box.path}/tables", {"file_id": file.id, "indexes": ["n"]})["tables"]) == 2
    api.post(f"{box.path}/tables", files={"file_id": (None, file.id), "sheet": (None, "B"), "name": (None, "b")})
    assert list(listed(box)) == ["b", "plan_a", "plan_b"]


def test_if_exists_fails_replaces_or_appends(box):
    load(box, description="Orders")
    assert refusal(send(box, name="SALES")) == (409, "table_exists")
    (table,) = load(box, "AMOUNT,code\n7,2.50\n", if_exists="append")["tables"]
    assert (table["rows"], table["description"]) == (3, "Orders")
    assert rows(box, "SELECT * FROM sales")[-1] == [None, "2.50", 7.0]
    load(box, "other\nx\n", if_exists="replace", indexes="other")
    assert rows(box, "SELECT * FROM sales") == [["x"]]
    assert listed(box)["sales"]["description"] is None


def test_an_append_that_would_change_or_lose_a_value_is_refused(box):
    load(box, primary_key="id")
    for content in ["id\n003\n", "id,amount\n3,9007199254740993\n", "id,extra\n3,x\n", "id\n3\n2\n"]:
        assert refusal(send(box, content, if_exists="append")) == (400, "table_mismatch")
    assert listed(box)["sales"]["rows"] == 2


@pytest.mark.parametrize("key", [["id"], ["code"], ["id", "code"]])
def test_an_append_with_an_empty_key_is_refused(box, key):
    load(box, "id,code,n\n1,a,1\n", primary_key=key)
    assert refusal(send(box, "ID,code,n\n2,b,2\n,,3\n", if_exists="append")) == (400, "table_mismatch")
    load(box, "id,code,n\n2,b,\n", if_exists="append")
    assert rows(box, "SELECT * FROM sales") == [[1, "a", 1], [2, "b", None]]


def test_several_files_are_imported_together_or_not_at_all(box):
    load(box)
    files = [("file", ("new.csv", "n\n1\n")), ("file", ("sales.csv", SALES))]
    assert refusal(box.api.http.post(f"{box.path}/tables", files=files)) == (409, "table_exists")
    assert list(listed(box)) == ["sales"]
    box.api.post(f"{box.path}/tables", files=files, data={"if_exists": "replace"})
    assert list(listed(box)) == ["new", "sales"]


def test_names_with_quotes_stay_names(box):
    name = 'x"; DROP TABLE sales; --'
    load(box)
    load(box, '"a""b",c]d,e\'f\n1,2,3\n', name=name, indexes=['a"b'], primary_key="c]d")
    assert [column["name"] for column in listed(box)[name]["columns"]] == ['a"b', "c]d", "e'f"]
    assert rows(box, 'SELECT "a""b" FROM "x""; DROP TABLE sales; --", sales') == [[1], [1]]


def test_a_bad_request_says_what_is_wrong(box):
    assert refusal(send(box, delimeter=";")) == (400, "invalid_request")
    assert refusal(send(box, types="id=text")) == (400, "invalid_request")
    assert refusal(send(box, '[{"a": "\\ud800"}]', "t.json")) == (400, "table_malformed")
    assert refusal(box.api.http.post(f"{box.path}/tables", json={})) == (400, "missing_file")
    assert refusal(box.api.http.post(f"{box.path}/tables", json={"file_id": "file_0"})) == (404, "file_not_found")
    assert "no such table: nope" in ask(box, "SELECT * FROM nope").json()["error"]["message"]
    assert refusal(ask(box, "SELECT 1; SELECT 2")) == refusal(ask(box, "SELECT ?")) == (400, "query_invalid")


def test_a_query_sees_what_commands_made_and_takes_parameters(box):
    box.run("sqlite3 workspace.db 'PRAGMA journal_mode=WAL; CREATE TABLE t AS SELECT 1 n; CREATE VIEW v AS SELECT 2'")
    assert {name: table["rows"] for name, table in listed(box).items()} == {"t": 1, "v": None}
    assert rows(box, "SELECT n + ?, ? FROM t", params=[1, "'; --"]) == [[2, "'; --"]]
    assert rows(box, "SELECT value FROM json_each(:list)", params={"list": "[5]"}) == [[5]]
    assert rows(box, "SELECT x'00ff', 9e999, NULL") == [[{"base64": "AP8="}, "Infinity", None]]
    load(box)
    assert rows(box, "SELECT name FROM pragma_table_info('sales')") == [["id"], ["code"], ["amount"]]


def test_a_query_cannot_write(box):
    load(box)
    before = box.run("sha256sum *")
    for sql in [
        "DELETE FROM sales",
        "WITH x AS (SELECT 1) UPDATE sales SET id = 0",
        "CREATE TEMP TABLE t (n)",
        "ATTACH 'other.db' AS other",
        "VACUUM INTO 'copy.db'",
        "PRAGMA query_only = OFF",
    ]:
        assert refusal(ask(box, sql)) == (400, "query_not_read_only"), sql
    assert box.run("sha256sum *") == before


def test_a_query_is_limited_in_rows_bytes_and_time(box):
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) "
    found = ask(box, endless + "SELECT i FROM n", max_rows=2).json()
    assert found == {"columns": ["i"], "rows": [[1], [2]], "truncated": True, "warnings": []}
    assert ask(box, "VALUES (1), (2)", max_rows=2).json()["truncated"] is False
    found = ask(box, endless + "SELECT hex(zeroblob(1500000)) FROM n").json()
    assert (len(found["rows"]), found["truncated"]) == (2, True)
    assert "too big" in ask(box, "SELECT zeroblob(900000000)").json()["error"]["message"]
    assert refusal(ask(box, endless + "SELECT count(*) FROM n", timeout_ms=100)) == (400, "query_timeout")


def test_csv_output_cannot_start_a_formula(box):
    texts = ["=1+1", " @SUM(A1)", "-2", "+x", "\tx", "a;=1", "a-b; - c"]
    query = {"sql": f"SELECT -2 AS '=n', {', '.join('?' * len(texts))}", "params": texts}
    reply = box.api.http.post(f"{box.path}/query?format=csv", json=query)
    header, row = csv.reader(io.StringIO(reply.text))
    assert (header[0], reply.headers["x-truncated"]) == ("'=n", "false")
    assert row == ["-2", "'=1+1", "' @SUM(A1)", "'-2", "'+x", "'\tx", "a;'=1", "a-b; - c"]


@pytest.mark.parametrize("spoil", ["echo not a database, but text > workspace.db", "mkfifo workspace.db"])
def test_a_spoiled_database_is_reported_and_left_alone(box, spoil):
    box.run(spoil)
    assert refusal(send(box)) == refusal(ask(box, "SELECT * FROM sales")) == (409, "database_damaged")
    assert box.run("ls -A") == "workspace.db\n"


def test_an_image_with_no_sqlite3_program_gets_a_stand_in(box):
    load(box)
    sqlite3 = "/run/skillyard/bin/sqlite3"
    assert box.run("type -ap sqlite3").splitlines()[-1] == sqlite3
    assert (
        box.run(f"{sqlite3} -header workspace.db 'SELECT code, amount FROM sales'")
        == "code|amount\n007|2.5\n1.10|4.0\n"
    )
    script = ".mode csv\nCREATE TABLE t AS\nSELECT 'a;b,c' x; SELECT * FROM t;\n.tables t\n"
    assert box.run(f"{sqlite3} workspace.db <<'END'\n{script}END") == '"a;b,c"\nt\n'
    assert json.loads(box.run(f"{sqlite3} workspace.db -json 'SELECT * FROM t'")) == [{"x": "a;b,c"}]
    assert "no such table" in box.run(f"! {sqlite3} workspace.db 'SELECT * FROM nope' 2>&1")


def test_the_command_line_imports_lists_and_queries(api, box, tmp_path):
    (tmp_path / "sales.csv").write_text('day,note\n03/04/2026,"\x1b[31mred"\n')
    done = api.cli("tables", "import", "box", tmp_path / "sales.csv", "--describe", "note=Free text", "--index", "day")
    assert "sales (1 row)" in done.stdout and "Set --date-order to" in done.stderr
    assert "Free text" in api.cli("tables", "list", box.id).stdout
    shown = api.cli("tables", "query", "box", "SELECT note FROM sales WHERE day = :d", "--param", "d=03/04/2026")
    assert shown.stdout == "note\n\\x1b[31mred\n"
    assert api.cli("tables", "query", "box", "-", "--csv", input="SELECT day FROM sales").stdout == "day\n03/04/2026\n"


GIFTS = 'donor,amount,due\na,"$1,200.50",15-Dec-25\nb,N/A,ongoing\nc,$80.00,20-Jan-26\nTotal,"$1,280.50",\n'
ORIGINALS = "SELECT g.donor, o.amount FROM gifts g JOIN _skillyard_original_gifts o ON o.rowid = g.rowid ORDER BY 1"


def warned(box, sql):
    return {warning["code"]: warning["message"] for warning in ask(box, sql).json()["warnings"]}


def test_a_fork_has_the_units_the_originals_and_the_cautions(box):
    (table,) = load(box, GIFTS, "gifts.csv")["tables"]
    fork = box.fork()
    assert listed(fork) == {"gifts": table} and table["columns"][1]["unit"] == "$"
    assert ask(fork, "SELECT sum(amount) FROM gifts").json() == {
        "columns": ["sum(amount)"],
        "rows": [[1280.5]],
        "truncated": False,
        "warnings": [],
    }
    assert rows(fork, ORIGINALS) == [["a", "$1,200.50"], ["b", "N/A"], ["c", "$80.00"]]
    assert rows(fork, "SELECT line, reason, json_extract(cells, '$[1]') FROM _skillyard_rows") == [
        [5, "total", "$1,280.50"]
    ]
    assert "line 3: 'ongoing'" in warned(fork, "SELECT max(due) FROM gifts")["dates_as_text"]


def test_a_caution_reaches_every_way_of_querying(api, box):
    load(box, GIFTS, "gifts.csv")
    sql = 'SELECT max(d), sum("revenu"), \'"x"\' FROM "v"'
    box.run("sqlite3 workspace.db 'CREATE VIEW v AS SELECT due AS d FROM gifts'")
    found = warned(box, sql)
    assert list(found) == ["unknown_column", "dates_as_text"] and '"revenu"' in found["unknown_column"]
    shown = api.cli("tables", "query", "box", sql, "--csv").stderr
    assert "revenu" in shown and "ongoing" in shown
    assert "Warning: Table gifts" in box.run("/run/skillyard/bin/sqlite3 workspace.db 'SELECT max(d) FROM v' 2>&1")


def test_a_caution_stored_by_release_0_1_is_returned(box):
    about = {"v": 1, "columns": [{"name": "n"}, {"name": "m"}], "cautions": ["'n' looks numeric but is text"]}
    load(box, "n,m\nx,1\n", "t.csv")
    box.put(
        "about.sql", "UPDATE _skillyard_tables SET about = '{}';".format(json.dumps(about).replace("'", "''")).encode()
    )
    box.run("sqlite3 workspace.db < about.sql")
    assert (list(warned(box, "SELECT n FROM t")), warned(box, "SELECT m FROM t")) == (["table_caution"], {})


@pytest.mark.parametrize("key", [[], ["id"]])
def test_an_append_follows_the_table_and_keeps_its_originals(box, key):
    load(box, "id,donor,amount,day\n7,a,$5,25/03/2026\n", "gifts.csv", primary_key=key)
    load(box, "id,donor,amount,day\n9,b,N/A,03/04/26\n3,c,-,\n", "gifts.csv", if_exists="append", indexes="id")
    assert rows(box, ORIGINALS) == [["a", "$5"], ["b", "N/A"], ["c", "-"]]
    assert rows(box, "SELECT sum(amount), max(day) FROM gifts") == [[5, "2026-04-03"]]
    assert refusal(send(box, "id,amount\n1,€5\n", "gifts.csv", if_exists="append")) == (400, "table_mismatch")


def test_a_dropped_table_leaves_nothing_behind(api, box):
    load(box, GIFTS, name="a/b c")
    assert api.http.delete(f"{box.path}/tables/A%2Fb%20c").json()["name"] == "a/b c"
    assert listed(box.fork()) == {}
    assert rows(box, "SELECT name FROM sqlite_master WHERE name LIKE '%b c'") == []
    assert rows(box, "SELECT 1 FROM _skillyard_rows UNION SELECT 1 FROM _skillyard_tables") == []
    assert "tables.dropped" in [event["type"] for event in box.events()]
    for name in ("a%2Fb%20c", "_skillyard_tables"):
        assert refusal(api.http.delete(f"{box.path}/tables/{name}")) == (404, "table_not_found")


def lines(count):
    return "".join(f"{n},2026-03-04,{n % 997}.25,{'product ' * 20}{n % 50}\n" for n in range(count)).encode()


@pytest.mark.slow
def test_an_import_over_a_cap_is_stopped_and_named(start_server):
    server = start_server(table_import_memory_bytes=128 << 20, table_import_max_bytes=1 << 20)
    box = Box.create(server.api)
    assert refusal(send(box, b"a,b,c,d\n" + lines(20_000))) == (413, "import_too_large")
    assert refusal(send(box, '{"rows": [' + "{}," * 3_000_000 + "{}]}", "t.json")) == (413, "import_out_of_memory")
    sparse = xlsx(t=[["a"], *[[]] * 5000, [*[None] * 16_000, 1]])
    assert refusal(send(box, sparse, "t.xlsx")) == (413, "import_out_of_memory")
    load(box)
    box = box.through(server.restart(table_import_seconds=1, table_import_max_bytes=1 << 30).api)
    slow = "n\n" + "".join(f"{n}.000000001\n" for n in range(3_000_000))
    assert refusal(send(box, slow, "slow.csv")) == (413, "import_too_slow")
    assert list(listed(box)) == ["sales"]
    assert not list(server.data_dir.glob("scratch/**/import-*"))


@pytest.mark.slow
def test_200_mb_stream_through_and_a_bad_line_near_the_end_changes_nothing(start_server, tmp_path):
    server = start_server(forked=False)
    box, path, block = Box.create(server.api), tmp_path / "big.csv", lines(10_000)
    load(box)
    with path.open("wb") as file:
        file.writelines([b"n,day,price,product\n", *[block] * 110])
    assert path.stat().st_size > 200e6
    process, done = psutil.Process(server.process.pid), threading.Event()
    memory, waits = [process.memory_info().rss], []

    def watch():
        with httpx.Client(base_url=server.url) as client:
            while not done.wait(0.02):
                memory.append(process.memory_info().rss)
                waits.append(client.get("/healthz").elapsed.total_seconds())

    watcher, began = threading.Thread(target=watch), time.monotonic()
    watcher.start()
    try:
        with path.open("rb") as file:
            assert load(box, file, "big.csv")["tables"][0]["rows"] == 1_100_000
    finally:
        done.set()
        watcher.join()
    assert max(memory) - memory[0] < 100e6
    assert max(waits) < (time.monotonic() - began) / 8

    before = box.run("sha256sum workspace.db")
    with path.open("ab") as file:
        file.write(b"1,2,3,4,5\n" + block)
    with path.open("rb") as file:
        assert "line 1100002" in send(box, file, "big.csv", if_exists="replace").json()["error"]["message"]
    assert box.run("sha256sum workspace.db") == before


@pytest.mark.services
def test_tables_outlive_a_crash_and_are_reached_through_any_replica(start_server, postgres):
    first = start_server(database_url=postgres.database(), secret_key="k" * 32, replica_lease_seconds=3)
    second = start_server(**(first.settings | {"port": 0}), data_dir=first.data_dir)
    box = Box.create(first.api).through(second.api)
    load(box)
    assert refusal(send(box)) == (409, "table_exists")
    assert rows(box, "SELECT x'00', 1.0, 1") == [[{"base64": "AA=="}, 1.0, 1]]
    first.kill()
    assert listed(box)["sales"]["rows"] == 2
