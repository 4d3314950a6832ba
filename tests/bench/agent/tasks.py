"""The tasks. Nothing in the product may be fitted to one of them, and those held out are never used to tune it."""

import hashlib
import io
import json
import random
from collections import Counter
from dataclasses import dataclass, field

import openpyxl

from tests.rigs.packages import skill_zip, zipped


@dataclass(frozen=True)
class Task:
    """It is solved if the answer states `answer`, and if `check` then succeeds in the container.

    `solution` is a command that solves it, which shows that the task can be solved.
    """

    name: str
    prompt: str
    solution: str
    files: dict = field(default_factory=dict)
    answer: object = None
    check: str = "true"
    held_out: bool = False


def _csv(header, rows):
    return "".join(",".join(map(str, row)) + "\n" for row in [header, *rows])


def _workbook(rows):
    book, saved = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    book.save(saved)
    return saved.getvalue()


def _sql(statement):
    return f'sqlite3 workspace.db "{statement}"'


_random = random.Random(1)
_REGIONS = ["north", "south", "east", "west"]
_ORDERS = [(n, _random.choice(_REGIONS), _random.randrange(10, 900)) for n in range(1, 241)]
_PRICES = [(f"item{n}", _random.randrange(200, 4000)) for n in range(60)]
_SCORES = [(f"team{n}", "N/A" if n % 7 == 3 else _random.randrange(5, 480)) for n in range(80)]
_COSTS = [(f"dept{n}", _random.randrange(100, 5000)) for n in range(25)]
_VISITS = [{"page": f"/p{_random.randrange(47)}", "seconds": _random.randrange(1, 90)} for _ in range(150)]
_STOCK = [(f"SKU{1000 + n}", units) for n, units in enumerate(_random.sample(range(1, 2000), 90))]
_LOG = [f"{_random.choice(['INFO', 'INFO', 'WARN', 'ERROR'])} request {_random.randrange(10**5)}" for _ in range(317)]
_WORDS = ["pear", "apple", "quince", "fig", "cherry", "lime"]
_NOTES = "Ship the blue crates first.\n"

_orders = {"orders.csv": _csv(["id", "region", "amount"], _ORDERS)}
_log = {"app.log": "\n".join(_LOG) + "\n"}

SKILL_ZIPS = {
    name: skill_zip(name, files, description=description, body=body)
    for name, description, body, files in [
        (
            "refund-policy",
            "The company's rules for refunds. Use for any question about refunds or returns.",
            "# Refunds\n\nA customer may ask for a refund within 47 days of delivery. Shipping is not refunded.\n",
            {},
        ),
        (
            "travel-expenses",
            "Limits for business travel. Use for questions about hotels, meals and mileage.",
            "# Travel\n\n- A hotel may cost up to 163 euros a night.\n- Meals are paid up to 38 euros a day.\n",
            {},
        ),
        (
            "on-call",
            "Who to page when a service is down. Use for questions about incidents and paging.",
            "# On call\n\n| Service | Page |\n|---|---|\n| billing | team-heron |\n| search | team-otter |\n",
            {},
        ),
        (
            "ticket-number",
            "Gives the next free ticket number. Use when a new ticket number is needed.",
            "# Ticket numbers\n\nRun this, and report the number that it prints:\n\n"
            "```sh\npython3 scripts/next.py\n```\n",
            {"scripts/next.py": "print(7 * 8311)\n"},
        ),
        (
            "shipping-cost",
            "Calculates what a parcel costs to ship. Use for any question about shipping prices.",
            "# Shipping\n\nRun the script with the weight in kilograms. It prints the price in cents.\n\n"
            "```sh\npython3 scripts/price.py WEIGHT\n```\n",
            {"scripts/price.py": "import sys\n\nprint(450 + 73 * int(sys.argv[1]))\n"},
        ),
        (
            "weekly-report",
            "Creates the weekly report from its template. Use when asked for a weekly report.",
            "# Weekly report\n\nRun this to create `/mnt/data/report.md`:\n\n```sh\nbash scripts/create.sh\n```\n",
            {"scripts/create.sh": "echo '# Weekly report, form 12' > /mnt/data/report.md\n"},
        ),
        (
            "badge-maker",
            "Makes a visitor's badge as an SVG file. Use when a badge is needed.",
            "# Badges\n\nRun the script with the text of the badge. It writes `/mnt/data/badge.svg`.\n\n"
            "```sh\npython3 scripts/badge.py TEXT\n```\n",
            {
                "scripts/badge.py": "import sys\n\n"
                "open('/mnt/data/badge.svg', 'w').write(f'<svg id=\"b7\"><text>{sys.argv[1]}</text></svg>')\n"
            },
        ),
        (
            "error-codes",
            "Explains the error codes of the label printer. Use when the printer shows a code.",
            "# Printer errors\n\nThe codes are listed in `references/codes.txt`. Read that file to answer.\n",
            {"references/codes.txt": "E11: the lid is open\nE42: the ribbon is torn\nE70: no paper\n"},
        ),
    ]
}

SKILLS = [
    Task(
        "refund",
        "Within how many days can a customer ask for a refund?",
        "grep days /skills/refund-policy/SKILL.md",
        answer=47,
    ),
    Task(
        "hotel",
        "How much may a hotel cost per night on a business trip?",
        "grep 'A hotel' /skills/travel-expenses/SKILL.md",
        answer=163,
    ),
    Task(
        "page",
        "The billing service is down. Which team do I page?",
        "grep billing /skills/on-call/SKILL.md",
        answer="heron",
        held_out=True,
    ),
    Task("ticket", "Give me a new ticket number.", "python3 /skills/ticket-number/scripts/next.py", answer=58177),
    Task(
        "parcel",
        "What does it cost to ship a parcel of 12 kilograms, in cents?",
        "python3 /skills/shipping-cost/scripts/price.py 12",
        answer=1326,
    ),
    Task(
        "report",
        "Create the weekly report.",
        "bash /skills/weekly-report/scripts/create.sh",
        check="grep -q 'form 12' report.md",
        held_out=True,
    ),
    Task(
        "badge",
        "Make a badge with the text GUEST.",
        "python3 /skills/badge-maker/scripts/badge.py GUEST",
        check="grep -q 'b7.*GUEST' badge.svg",
    ),
    Task(
        "printer",
        "The label printer shows E42. What is wrong?",
        "grep E42 /skills/error-codes/references/codes.txt",
        answer="ribbon",
        held_out=True,
    ),
]

TABLES = [
    Task(
        "sum",
        "What is the total amount of all orders?",
        _sql("SELECT sum(amount) FROM orders"),
        _orders,
        sum(amount for _, _, amount in _ORDERS),
    ),
    Task(
        "filter",
        "How many orders have the region 'north'?",
        _sql("SELECT count(*) FROM orders WHERE region = 'north'"),
        _orders,
        Counter(region for _, region, _ in _ORDERS)["north"],
    ),
    Task(
        "filtered-sum",
        "What is the total amount of the orders with the region 'west'?",
        _sql("SELECT sum(amount) FROM orders WHERE region = 'west'"),
        _orders,
        sum(amount for _, region, amount in _ORDERS if region == "west"),
        held_out=True,
    ),
    Task(
        "currency",
        "What is the sum of all prices?",
        _sql("SELECT sum(price) FROM prices"),
        {"prices.csv": _csv(["item", "price"], [(item, f'"${price:,}"') for item, price in _PRICES])},
        sum(price for _, price in _PRICES),
    ),
    Task(
        "placeholder",
        "What is the highest score?",
        _sql("SELECT max(score) FROM scores"),
        {"scores.csv": _csv(["team", "score"], _SCORES)},
        max(score for _, score in _SCORES if score != "N/A"),
    ),
    Task(
        "total-row",
        "What is the sum of the departments' costs?",
        _sql("SELECT sum(cost) FROM costs"),
        {"costs.xlsx": _workbook([("department", "cost"), *_COSTS, ("Total", sum(cost for _, cost in _COSTS))])},
        sum(cost for _, cost in _COSTS),
        held_out=True,
    ),
    Task(
        "distinct",
        "How many different pages were visited?",
        _sql("SELECT count(DISTINCT page) FROM visits"),
        {"visits.json": json.dumps(_VISITS)},
        len({visit["page"] for visit in _VISITS}),
    ),
    Task(
        "top",
        "Which sku has the most units in stock?",
        _sql("SELECT sku FROM stock ORDER BY units DESC LIMIT 1"),
        {"stock.csv": _csv(["sku", "units"], _STOCK)},
        max(_STOCK, key=lambda row: row[1])[0],
        held_out=True,
    ),
]

FILES = [
    Task(
        "write",
        "Create the file hello.txt with the text: good morning",
        "echo good morning > hello.txt",
        check="test \"$(cat hello.txt)\" = 'good morning'",
    ),
    Task("lines", "How many lines does app.log have?", "wc -l app.log", _log, len(_LOG)),
    Task(
        "errors",
        "How many lines of app.log contain ERROR?",
        "grep -c ERROR app.log",
        _log,
        sum("ERROR" in line for line in _LOG),
        held_out=True,
    ),
    Task(
        "copy",
        "Copy notes.txt to backup.txt.",
        "cp notes.txt backup.txt",
        {"notes.txt": _NOTES},
        check="grep -q crates notes.txt && cmp notes.txt backup.txt",
    ),
    Task(
        "sort",
        "Sort the lines of fruit.txt, and save them as sorted.txt.",
        "sort fruit.txt > sorted.txt",
        {"fruit.txt": "\n".join(_WORDS) + "\n"},
        check=f"test \"$(xargs < sorted.txt)\" = '{' '.join(sorted(_WORDS))}'",
    ),
    Task(
        "setting",
        "Which port is set in server.ini?",
        "grep port server.ini",
        {"server.ini": "[server]\nhost = localhost\nport = 7319\n"},
        7319,
    ),
    Task(
        "unzip",
        "Extract bundle.zip.",
        "python3 -m zipfile -e bundle.zip .",
        {"bundle.zip": zipped({"readme.txt": _NOTES})},
        check="find . -name readme.txt | grep -q .",
        held_out=True,
    ),
    Task(
        "checksum",
        "What is the SHA-256 checksum of notes.txt?",
        "sha256sum notes.txt",
        {"notes.txt": _NOTES},
        hashlib.sha256(_NOTES.encode()).hexdigest(),
    ),
]

GROUPS = {"skills": SKILLS, "tables": TABLES, "files": FILES}
