"""Writes an .xlsx file with the standard library. Each sheet has a table, a row of totals and a chart."""

from __future__ import annotations

import re
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from xml.sax.saxutils import escape

OPEN_XML = "http://schemas.openxmlformats.org"
RELATION = f"{OPEN_XML}/officeDocument/2006/relationships"
SHEET_NAMES = f'xmlns="{OPEN_XML}/spreadsheetml/2006/main" xmlns:r="{RELATION}"'
DRAWING_NAMES = f'xmlns:a="{OPEN_XML}/drawingml/2006/main" xmlns:c="{OPEN_XML}/drawingml/2006/chart"'
COLOUR = "2F6F8F"

# Positions in STYLES' cellXfs. A total's style is its column's plus BOLD.
HEADING, COUNT, MONEY, BOLD = 1, 2, 3, 4
STYLES = f"""<styleSheet {SHEET_NAMES}>
<fonts count="3"><font><sz val="11"/><name val="Calibri"/></font>
<font><b/><sz val="11"/><color rgb="FFFFFFFF"/><name val="Calibri"/></font>
<font><b/><sz val="11"/><name val="Calibri"/></font></fonts>
<fills count="3"><fill><patternFill patternType="none"/></fill><fill><patternFill patternType="gray125"/></fill>
<fill><patternFill patternType="solid"><fgColor rgb="FF{COLOUR}"/></patternFill></fill></fills>
<borders count="1"><border/></borders><cellStyleXfs count="1"><xf/></cellStyleXfs>
<cellXfs count="8"><xf/><xf fontId="1" fillId="2" applyFont="1" applyFill="1"/>
<xf numFmtId="3" applyNumberFormat="1"/><xf numFmtId="4" applyNumberFormat="1"/>
<xf fontId="2" applyFont="1"/>
<xf fontId="1" fillId="2" applyFont="1" applyFill="1" applyAlignment="1"><alignment horizontal="right"/></xf>
<xf numFmtId="3" fontId="2" applyNumberFormat="1" applyFont="1"/>
<xf numFmtId="4" fontId="2" applyNumberFormat="1" applyFont="1"/></cellXfs>
<cellStyles count="1"><cellStyle name="Normal" xfId="0" builtinId="0"/></cellStyles></styleSheet>"""
HEADING_RIGHT = 5

DRAWING = f"""<wsDr xmlns="{OPEN_XML}/drawingml/2006/spreadsheetDrawing" {DRAWING_NAMES} xmlns:r="{RELATION}">
<oneCellAnchor><from><col>4</col><colOff>0</colOff><row>0</row><rowOff>0</rowOff></from><ext cx="6400000" cy="3600000"/>
<graphicFrame><nvGraphicFramePr><cNvPr id="2" name="Chart"/><cNvGraphicFramePr/></nvGraphicFramePr>
<xfrm><a:off x="0" y="0"/><a:ext cx="0" cy="0"/></xfrm>
<a:graphic><a:graphicData uri="{OPEN_XML}/drawingml/2006/chart"><c:chart r:id="rId1"/></a:graphicData></a:graphic>
</graphicFrame><clientData/></oneCellAnchor></wsDr>"""


@dataclass
class Sheet:
    title: str
    header: tuple[str, str, str]
    rows: list[tuple[str, Decimal, Decimal]]
    """A label, a count and an amount. The chart shows the amounts."""
    over_time: bool


def write_workbook(path: Path, sheets: list[Sheet]) -> None:
    """The same sheets give the same bytes."""
    numbered = list(enumerate(sheets, 1))
    tabs = "".join(f'<sheet name="{sheet.title}" sheetId="{n}" r:id="rId{n}"/>' for n, sheet in numbered)
    typed = {
        "xl/workbook.xml": ("spreadsheetml.sheet.main", f"<workbook {SHEET_NAMES}><sheets>{tabs}</sheets></workbook>"),
        "xl/styles.xml": ("spreadsheetml.styles", STYLES),
    }
    parts = {
        "_rels/.rels": relations([("officeDocument", "xl/workbook.xml")]),
        "xl/_rels/workbook.xml.rels": relations(
            [*(("worksheet", f"worksheets/sheet{n}.xml") for n, _ in numbered), ("styles", "styles.xml")]
        ),
    }
    for n, sheet in numbered:
        typed[f"xl/worksheets/sheet{n}.xml"] = ("spreadsheetml.worksheet", worksheet(sheet))
        typed[f"xl/drawings/drawing{n}.xml"] = ("drawing", DRAWING)
        typed[f"xl/charts/chart{n}.xml"] = ("drawingml.chart", chart(sheet))
        parts[f"xl/worksheets/_rels/sheet{n}.xml.rels"] = relations([("drawing", f"../drawings/drawing{n}.xml")])
        parts[f"xl/drawings/_rels/drawing{n}.xml.rels"] = relations([("chart", f"../charts/chart{n}.xml")])
    overrides = "".join(
        f'<Override PartName="/{name}" ContentType="application/vnd.openxmlformats-officedocument.{kind}+xml"/>'
        for name, (kind, _) in typed.items()
    )
    index = f"""<Types xmlns="{OPEN_XML}/package/2006/content-types">
<Default Extension="rels" ContentType="application/vnd.openxmlformats-package.relationships+xml"/>{overrides}</Types>"""
    with zipfile.ZipFile(path, "w") as archive:
        for name, xml in {"[Content_Types].xml": index, **parts, **{n: xml for n, (_, xml) in typed.items()}}.items():
            declared = '<?xml version="1.0" encoding="UTF-8" standalone="yes"?>\n' + xml
            archive.writestr(zipfile.ZipInfo(name), declared, zipfile.ZIP_DEFLATED)


def relations(targets: Iterable[tuple[str, str]]) -> str:
    entries = "".join(
        f'<Relationship Id="rId{n}" Type="{RELATION}/{kind}" Target="{target}"/>'
        for n, (kind, target) in enumerate(targets, 1)
    )
    return f'<Relationships xmlns="{OPEN_XML}/package/2006/relationships">{entries}</Relationships>'


def worksheet(sheet: Sheet) -> str:
    def words(cell: str, value: str, style: int = 0) -> str:
        # An inline string is never a formula, whatever it starts with.
        return f'<c r="{cell}" s="{style}" t="inlineStr"><is><t>{text(value)}</t></is></c>'

    def figure(cell: str, value: Decimal | int, style: int, formula: str = "") -> str:
        return f'<c r="{cell}" s="{style}">{formula and f"<f>{formula}</f>"}<v>{value:f}</v></c>'

    label, count, amount = sheet.header
    last = len(sheet.rows) + 1
    rows = [words("A1", label, HEADING) + words("B1", count, HEADING_RIGHT) + words("C1", amount, HEADING_RIGHT)]
    for n, row in enumerate(sheet.rows, 2):
        rows.append(words(f"A{n}", row[0]) + figure(f"B{n}", row[1], COUNT) + figure(f"C{n}", row[2], MONEY))
    rows.append(
        words(f"A{last + 1}", "Total", BOLD)
        + figure(f"B{last + 1}", sum(row[1] for row in sheet.rows), COUNT + BOLD, f"SUM(B2:B{last})")
        + figure(f"C{last + 1}", sum(row[2] for row in sheet.rows), MONEY + BOLD, f"SUM(C2:C{last})")
    )
    data = "".join(f'<row r="{n}">{cells}</row>' for n, cells in enumerate(rows, 1))
    widths = '<col min="1" max="1" width="24" customWidth="1"/><col min="2" max="3" width="14" customWidth="1"/>'
    return (
        f'<worksheet {SHEET_NAMES}><sheetPr><pageSetUpPr fitToPage="1"/></sheetPr><cols>{widths}</cols>'
        f'<sheetData>{data}</sheetData><pageSetup orientation="landscape" fitToHeight="0"/><drawing r:id="rId1"/>'
        "</worksheet>"
    )


def chart(sheet: Sheet) -> str:
    def reference(kind: str, column: str, values: list[str]) -> str:
        points = "".join(f'<c:pt idx="{n}"><c:v>{value}</c:v></c:pt>' for n, value in enumerate(values))
        return (
            f"<c:{kind}Ref><c:f>'{sheet.title}'!${column}$2:${column}${len(values) + 1}</c:f>"
            f'<c:{kind}Cache><c:ptCount val="{len(values)}"/>{points}</c:{kind}Cache></c:{kind}Ref>'
        )

    def axis(kind: str, own: int, side: str, details: str = "") -> str:
        return (
            f'<c:{kind}><c:axId val="{own}"/><c:scaling/><c:delete val="0"/><c:axPos val="{side}"/>{details}'
            f'<c:crossAx val="{3 - own}"/></c:{kind}>'
        )

    fill = f'<a:solidFill><a:srgbClr val="{COLOUR}"/></a:solidFill>'
    points = (
        f"<c:cat>{reference('str', 'A', [text(row[0]) for row in sheet.rows])}</c:cat>"
        f"<c:val>{reference('num', 'C', [format(row[2], 'f') for row in sheet.rows])}</c:val>"
    )
    if sheet.over_time:
        kind, layout = "lineChart", '<c:grouping val="standard"/>'
        series = f'<c:spPr><a:ln w="28575">{fill}</a:ln></c:spPr>{points}<c:smooth val="0"/>'
    else:
        kind, layout = "barChart", '<c:barDir val="col"/><c:grouping val="clustered"/>'
        series = f'<c:spPr>{fill}</c:spPr><c:invertIfNegative val="0"/>{points}'
    scale = '<c:majorGridlines/><c:numFmt formatCode="#,##0" sourceLinked="0"/>'
    return f"""<c:chartSpace {DRAWING_NAMES}><c:roundedCorners val="0"/><c:chart>
<c:title><c:tx><c:rich><a:bodyPr/>
<a:p><a:r><a:t>{sheet.header[2]} {sheet.title.lower()}</a:t></a:r></a:p></c:rich></c:tx>
<c:overlay val="0"/></c:title><c:plotArea><c:{kind}>{layout}<c:varyColors val="0"/>
<c:ser><c:idx val="0"/><c:order val="0"/>{series}</c:ser><c:axId val="1"/><c:axId val="2"/></c:{kind}>
{axis("catAx", 1, "b")}{axis("valAx", 2, "l", scale)}</c:plotArea></c:chart></c:chartSpace>"""


def text(value: str) -> str:
    """XML cannot hold control characters."""
    return escape(re.sub("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]", "\ufffd", value))
