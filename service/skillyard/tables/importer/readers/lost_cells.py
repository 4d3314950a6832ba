"""Finds the cells that calamine reads as empty though they are not: errors, formulas never calculated, ODS merges."""

import posixpath
import re
import struct
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

_SUSPECT = re.compile(rb"""<(?:\w+:)?f[ >/]|t=["']e["']""")


@dataclass
class LostCells:
    uncalculated: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    merged: list[tuple[tuple[int, int], tuple[int, int]]] = field(default_factory=list)
    """The first and the last cell of each, as calamine gives them for XLSX and XLS."""


def find_lost_cells(path: Path, format: str, sheets: list[str]) -> dict[str, LostCells]:
    if format == "xls":
        return _in_xls(path.read_bytes())
    with zipfile.ZipFile(path) as archive:
        if format == "ods":
            return _in_ods(archive)
        if format == "xlsx":
            return {title: _in_xlsx(archive, part) for title, part in _xlsx_parts(archive) if title in sheets}
    return {}


def _xlsx_parts(archive: zipfile.ZipFile) -> Iterator[tuple[str, str]]:
    members = {name.replace("\\", "/").lower(): name for name in archive.namelist()}
    relations = ElementTree.fromstring(archive.read(members["xl/_rels/workbook.xml.rels"]))
    targets = {relation.get("Id"): relation.get("Target", "") for relation in relations}
    for sheet in ElementTree.fromstring(archive.read(members["xl/workbook.xml"])).iterfind(".//{*}sheet"):
        target = targets.get(_attributes(sheet).get("id"), "")
        if member := members.get(posixpath.normpath(posixpath.join("/xl", target)).lstrip("/").lower()):
            yield sheet.get("name", ""), member


def _in_xlsx(archive: zipfile.ZipFile, part: str) -> LostCells:
    lost = LostCells()
    with archive.open(part) as xml:
        # Most large sheets hold plain values, and a search is many times quicker than a parse.
        tail = b""
        while (chunk := xml.read(1 << 20)) and not _SUSPECT.search(tail + chunk):
            tail = chunk[-32:]
        if not chunk:
            return lost
        xml.seek(0)
        for _, row in ElementTree.iterparse(xml):
            if _local(row.tag) != "row":
                continue
            for cell in row:
                value = cell.findtext("{*}v")
                if cell.get("t") == "e":
                    lost.errors.append(cell.get("r", "?"))
                elif cell.find("{*}f") is not None and (value is None or (not value and cell.get("t") != "str")):
                    lost.uncalculated.append(cell.get("r", "?"))
            row.clear()
    return lost


def _in_ods(archive: zipfile.ZipFile) -> dict[str, LostCells]:
    found: dict[str, LostCells] = {}
    lost, number = LostCells(), 0
    with archive.open("content.xml") as xml:
        for _, element in ElementTree.iterparse(xml):
            if _local(element.tag) == "table":
                found[_attributes(element).get("name", "")] = lost
                lost, number = LostCells(), 0
            elif _local(element.tag) == "table-row":
                column = 0
                for child in element:
                    cell = _attributes(child)
                    if "formula" in cell and "value-type" not in cell and len(child) == 0:
                        lost.uncalculated.append(_reference(number, column))
                    elif cell.get("value-type") == "error":
                        lost.errors.append(_reference(number, column))
                    down, across = (int(cell.get(f"number-{axis}-spanned", 1)) - 1 for axis in ("rows", "columns"))
                    if down or across:
                        lost.merged.append(((number, column), (number + down, column + across)))
                    column += int(cell.get("number-columns-repeated", 1))
                number += int(_attributes(element).get("number-rows-repeated", 1))
                element.clear()
    return found


def _in_xls(data: bytes) -> dict[str, LostCells]:
    """Walks the BIFF8 records. Writers lay the stream out in one piece; where one has not, the walk ends early."""
    begin, name_sheet, formula, constant = 0x0809, 0x0085, 0x0006, 0x0205
    start = offset = data.find(b"\x09\x08\x10\x00\x00\x06\x05\x00")
    titles: dict[int, str] = {}
    found: dict[str, LostCells] = {}
    lost = LostCells()
    while 0 <= offset <= len(data) - 4:
        kind, size = struct.unpack_from("<HH", data, offset)
        body = data[offset + 4 : offset + 4 + size]
        if kind == 0:
            break
        if kind == name_sheet and len(body) > 8:
            titles[int.from_bytes(body[:4], "little")] = body[8:].decode(
                "utf-16-le" if body[7] else "latin-1", "replace"
            )
        elif kind == begin and offset - start in titles:
            lost = found[titles[offset - start]] = LostCells()
        elif (kind == constant and body[7:8] == b"\x01") or (
            kind == formula and body[6:7] == b"\x02" and body[12:14] == b"\xff\xff"
        ):
            lost.errors.append(_reference(*struct.unpack_from("<HH", body)))
        offset += 4 + size
    return found


def _reference(row: int, column: int) -> str:
    return f"{column_letters(column)}{row + 1}"


def position_of(reference: str) -> tuple[int, int] | None:
    """The row and the column, from 0. A writer may leave a cell's reference out."""
    if not (parts := re.fullmatch(r"([A-Z]{1,3})([0-9]{1,7})", reference)):
        return None
    column = sum((ord(letter) - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(parts[1])))
    return int(parts[2]) - 1, column - 1


def column_letters(column: int) -> str:
    letters, column = "", column + 1
    while column:
        column, last = divmod(column - 1, 26)
        letters = chr(ord("A") + last) + letters
    return letters


def _local(name: str) -> str:
    return name.rpartition("}")[2]


def _attributes(element: ElementTree.Element) -> dict[str, str]:
    return {_local(name): value for name, value in element.attrib.items()}
