#!/usr/bin/env python3
"""Writes one event as an iCalendar file (RFC 5545)."""

import argparse
import re
import time
import uuid
from datetime import datetime
from pathlib import Path


def text(value: str) -> str:
    return "\\n".join(re.sub(r"([\\;,])", r"\\\1", value).splitlines())


def utc(seconds: float) -> str:
    return time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(seconds))


def folded(line: str) -> str:
    """A line holds at most 75 bytes, and goes on after a space on the next."""
    parts = [""]
    for char in line:
        if len((parts[-1] + char).encode()) > 75:
            parts.append(" ")
        parts[-1] += char
    return "\r\n".join(parts) + "\r\n"


def moment(value: str) -> float:
    start = datetime.fromisoformat(re.sub("Z$", "+00:00", value))
    if start.tzinfo is None:
        raise argparse.ArgumentTypeError("add the offset from UTC, as in 2027-01-14T15:00+01:00")
    return start.timestamp()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("title")
    parser.add_argument("--start", type=moment, required=True)
    parser.add_argument("--minutes", type=int, default=60)
    parser.add_argument("--location", default="")
    parser.add_argument("--notes", default="")
    parser.add_argument("--out", type=Path, default=Path("invite.ics"))
    given = parser.parse_args()
    if given.minutes < 1:
        parser.error("--minutes must be at least 1")
    event = {
        "UID": str(uuid.uuid4()),
        "DTSTAMP": utc(time.time()),
        "DTSTART": utc(given.start),
        "DTEND": utc(given.start + 60 * given.minutes),
        "SUMMARY": text(given.title),
        "LOCATION": text(given.location),
        "DESCRIPTION": text(given.notes),
    }
    lines = ["BEGIN:VCALENDAR", "VERSION:2.0", "PRODID:-//Skillyard//calendar-invite//EN", "BEGIN:VEVENT"]
    lines += [f"{name}:{value}" for name, value in event.items() if value]
    lines += ["END:VEVENT", "END:VCALENDAR"]
    given.out.write_bytes("".join(map(folded, lines)).encode())
    print(f"Wrote {given.out}")


if __name__ == "__main__":
    main()
