"""From an authenticated API to a spreadsheet: python orders_report.py https://api.example.com/orders report.xlsx

It needs SKILLYARD_URL and SKILLYARD_API_KEY, the skill `sales-report`, and the project's secret ORDERS_TOKEN.
"""

import hashlib
import os
import shlex
import sys
from pathlib import Path
from urllib.parse import urlsplit

import httpx

api = httpx.Client(
    base_url=os.environ.get("SKILLYARD_URL", "http://127.0.0.1:8420") + "/v1",
    headers={"Authorization": f"Bearer {os.environ['SKILLYARD_API_KEY']}"},
    timeout=300,
)


def call(method, path, **options):
    reply = api.request(method, path, **options)
    if reply.is_error:
        sys.exit(reply.json()["error"]["message"])
    return reply


def make(container, command, path):
    """Runs a command, and downloads the file that it wrote."""
    result = call("POST", f"{container}/exec", json={"commands": [command]}).json()
    (output,) = result["output"]
    if output["outcome"].get("exit_code") != 0:
        sys.exit(output["stderr"] or "The command timed out.")
    digest = next(artifact["digest"] for artifact in result["artifacts"] if artifact["path"] == path)
    content = call("GET", f"/artifacts/{digest}").content
    if digest != "sha256:" + hashlib.sha256(content).hexdigest():
        sys.exit(f"{path} was damaged on the way.")
    return content


def main(url, target):
    # 1. Find the skill.
    skills = call("GET", "/skills", params={"name": "sales-report"}).json()["data"]
    if not skills:
        sys.exit("Upload the skill sales-report first.")

    # 2. Start a container that reaches one host, with a token that neither it nor this program holds.
    host = urlsplit(url).hostname
    policy = {
        "type": "allowlist",
        "allowed_domains": [host],
        "domain_secrets": [{"domain": host, "name": "ORDERS_TOKEN"}],
    }
    container = (
        "/containers/" + call("POST", "/containers", json={"name": "orders", "network_policy": policy}).json()["id"]
    )
    try:
        wanted = [{"type": "skill_reference", "skill_id": skills[0]["id"]}]
        (skill,) = call("POST", f"{container}/skills", json={"skills": wanted}).json()["skills"]

        # 3. Fetch the orders.
        fetch = f'curl -fsS -H "Authorization: Bearer $ORDERS_TOKEN" -o orders.json {shlex.quote(url)}'
        orders = make(container, fetch, "/mnt/data/orders.json")

        # 4. Load them into SQLite, and ask a question.
        call("POST", f"{container}/tables", files={"file": ("orders.json", orders)}, data={"name": "orders"})
        sql = "select product, sum(units * unit_price) from orders group by 1 order by 2 desc limit 3"
        for product, revenue in call("POST", f"{container}/query", json={"sql": sql}).json()["rows"]:
            print(f"{product}: {revenue:.2f}")

        # 5. Build the workbook, and download it by its digest.
        build = f"{skill['path']}/scripts/report.py workspace.db --table orders --out report.xlsx"
        Path(target).write_bytes(make(container, build, "/mnt/data/report.xlsx"))

        for event in call("GET", f"{container}/events", params={"order": "asc"}).json()["data"]:
            if event["type"] == "egress":
                print("{verdict}: {method} {host}{path}, status {status}, secrets {secrets}".format(**event["body"]))
    finally:
        call("DELETE", container)


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) == 3 else sys.exit(__doc__)
