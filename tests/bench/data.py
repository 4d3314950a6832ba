"""Rows that move or hold a lot: imports, downloads, the proxy, the registry."""

import json
import random
import shlex
import sqlite3
import tempfile
from contextlib import closing
from itertools import count
from pathlib import Path

from tests.bench.measuring import Watch, run, seconds
from tests.bench.nginx import HOST, nginx
from tests.bench.results import Result
from tests.rigs import programs
from tests.rigs.packages import skill_zip
from tests.rigs.sites import allowlist

_FETCH = ["-sS", "--fail", "--output", "/dev/null", "--write-out", "%{size_download} %{time_total}"]


def _curl(*arguments):
    return run(programs.debian("curl"), "-q", "--noproxy", "*", *map(str, arguments)).decode()


def _fetched(report, size):
    received, took = report.split()
    assert int(received) == size
    return float(took)


def _write_sales(path, rows, spelled):
    """With `spelled`, prices are written as `$1,234.50`, and a tenth of the units and of the prices are missing."""
    chance = random.Random(1)

    def figures():
        units, price = chance.randint(1, 500), chance.randint(100, 99999) / 100
        if not spelled:
            return f"{units},{price:.2f}"
        price = f'"${price * 7:,.2f}"' if price * 7 >= 1000 else f"${price * 7:.2f}"
        return f"{units if chance.random() > 0.1 else 'N/A'},{price if chance.random() > 0.1 else '-'}"

    rests = [
        f"2026-{chance.randint(1, 12):02}-{chance.randint(1, 28):02},{chance.choice(['North', 'South', 'East'])},"
        f"Product {chance.randint(1, 200)},{figures()}"
        for _ in range(min(rows, 100_003))
    ]
    with path.open("w") as file:
        file.write("id,day,region,product,units,price,note000\n")
        file.writelines(f"{n},{rests[n % len(rests)]},order {n * 7919:x}\n" for n in range(rows))


def tables(bench, scale=1):
    yield from _import(bench, scale, "typed", 3, spelled=False)


def amounts(bench, scale=1):
    yield from _import(bench, scale, "with currency signs and placeholders", 5, spelled=True)


def _import(bench, scale, title, target, spelled):
    rows, turns = bench.size(500_000) * scale, count()
    with bench.server() as (server, wire):
        _write_sales(path := server.folder / "sales.csv", rows, spelled)

        def ours():
            with path.open("r+b") as file:  # New bytes each time: blobs that are stored already would cost less.
                file.seek(len(file.readline()) - 4)
                file.write(b"%03d" % next(turns))
            url, key = f"{server.url}{wire.create()}/tables", f"authorization: Bearer {server.api.key}"
            reply, took = _curl("-sS", "-H", key, "-F", f"file=@{path}", "-w", "\n%{time_total}", url).split("\n")
            (table,) = json.loads(reply)["tables"]
            assert table["rows"] == rows and [column["type"] for column in table["columns"][4:6]] == ["INTEGER", "REAL"]
            return float(took)

        def theirs():
            (database := server.folder / "baseline.db").unlink(missing_ok=True)
            return seconds(run, programs.debian("sqlite3"), database, f".import --csv {path} sales")

        with Watch(server) as watch:
            us, them = bench.compare(5 if scale == 1 else 3, ours, theirs, warm_up=0)
    yield Result(f"Import {rows:,} CSV rows, {title}", us, "`sqlite3 .import`", them, target)
    yield watch.growth(100e6)
    yield watch.largest_child()
    yield watch.health()


def download(bench, scale=1):
    megabytes = bench.size(1000) * scale
    size, chance = megabytes * 10**6, random.Random(1)
    with bench.server(max_file_bytes=1 << 40) as (server, _):
        (stored := server.folder / "site/large").parent.mkdir()
        with stored.open("wb") as file:  # Nothing repeats, since the server would store it only once.
            file.writelines(chance.randbytes(10**6) for _ in range(megabytes))
        key, form = f"authorization: Bearer {server.api.key}", ["-F", "purpose=user_data", "-F", f"file=@{stored}"]
        digest = json.loads(_curl("-sS", "-H", key, *form, f"{server.url}/v1/files"))["digest"]
        with nginx(server.folder, stored.parent) as site, Watch(server) as watch:
            us, them = bench.compare(
                10 if scale == 1 else 3,
                lambda: _fetched(_curl(*_FETCH, "-H", key, f"{server.url}/v1/artifacts/{digest}"), size),
                lambda: _fetched(_curl(*_FETCH, f"http://127.0.0.1:{site.http_port}/{stored.name}"), size),
                warm_up=0,
            )
    yield Result(f"Download a {megabytes / 1000:g} GB artifact", us, "nginx", them, 2)
    yield watch.growth(50e6)
    yield watch.health()


def proxy(bench, scale=1):
    megabytes, block = bench.size(100) * scale, random.Random(1).randbytes(10**6)
    with tempfile.TemporaryDirectory(dir=bench.folder) as folder, nginx(Path(folder), folder) as site:
        with Path(folder, "large").open("wb") as file:
            file.writelines([block] * megabytes)
        reach = {"egress_allow": [HOST], "egress_hosts": {HOST: f"127.0.0.1:{site.https_port}"}}
        direct = ["--cacert", site.certificate, "--connect-to", f"::127.0.0.1:{site.https_port}"]
        direct += ["-H", "authorization: Bearer the-real-secret", f"https://{HOST}/large"]
        inside = f'curl {shlex.join(_FETCH)} -H "authorization: Bearer $TOKEN" https://{HOST}/large'
        with bench.server(**reach, egress_ca_file=site.certificate) as (server, wire), Watch(server) as watch:
            container = wire.create(network_policy=allowlist(HOST, TOKEN="the-real-secret"))
            us, them = bench.compare(
                10 if scale == 1 else 5,
                lambda: _fetched(wire.exec(container, inside)["output"][0]["stdout"], megabytes * 10**6),
                lambda: _fetched(_curl(*_FETCH, *direct), megabytes * 10**6),
                warm_up=int(scale == 1),
            )
    yield Result(f"{megabytes:,} MB through the proxy, with a secret", us, "direct HTTPS", them, 3)
    yield watch.growth()


def _fill_registry(server, versions):
    """Copies one uploaded skill's rows, ten versions to a skill: uploading them all would take an hour."""
    server.api.post("/skills", files={"files": ("skill.zip", skill_zip())})
    skill = {"id": "printf('skill_%032x', i)", "name": "'skill-' || i", "latest_version": "10", "last_number": "10"}
    version = {"skill_id": "printf('skill_%032x', i / 10)", "name": "'skill-' || (i / 10)", "number": "i % 10 + 1"}
    with closing(sqlite3.connect(server.data_dir / "catalog.db", timeout=60)) as db:
        for table, rows, changed in [("skills", versions // 10, skill), ("skill_versions", versions, version)]:
            values = [
                changed.get(name, name) for (name,) in db.execute("SELECT name FROM pragma_table_info(?)", [table])
            ]
            db.execute(
                f"WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n LIMIT {rows}) "
                f"INSERT INTO {table} SELECT {', '.join(values)} FROM (SELECT * FROM {table} LIMIT 1), n"
            )
        db.execute("PRAGMA wal_checkpoint")


def registry(bench, scale=1):
    many, chance = bench.size(100_000) * scale, random.Random(1)

    def browse(wire, versions):
        n = chance.randrange(25, versions // 10)
        assert len(wire.call("GET", f"/v1/skills?after=skill_{n:032x}")["data"]) == 20
        assert len(wire.call("GET", f"/v1/skills?name=skill-{n}")["data"]) == 1
        assert len(wire.call("GET", f"/v1/skills/skill_{n:032x}/versions")["data"]) == 10
        assert wire.call("GET", f"/v1/skills/skill-{n}/versions/7")["version"] == "7"

    with bench.server() as (large, to_large), bench.server() as (small, to_small):
        _fill_registry(large, many)
        _fill_registry(small, 1000)
        with Watch(large) as watch:
            us, them = bench.compare(
                100, lambda: seconds(browse, to_large, many), lambda: seconds(browse, to_small, 1000), warm_up=5
            )
    yield Result(f"List and look up among {many:,} skill versions", us, "among 1,000", them, 2)
    yield watch.growth()
