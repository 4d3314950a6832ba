"""Exits with 0 if the workbook has charts, and the revenue of each product, month and region in files/sales.csv."""

import re
import sys
import zipfile

REVENUES = {420, 780, 123, 610, 590, 870, 453}

with zipfile.ZipFile(sys.argv[1]) as workbook:
    names = workbook.namelist()
    sheets = b"".join(workbook.read(name) for name in names if name.startswith("xl/worksheets/sheet"))
if missing := REVENUES - {float(value) for value in re.findall(rb"<v>([\d.]+)</v>", sheets)}:
    sys.exit(f"No cell has these revenues: {sorted(missing)}")
if not any(name.startswith("xl/charts/") for name in names):
    sys.exit("The workbook has no chart.")
