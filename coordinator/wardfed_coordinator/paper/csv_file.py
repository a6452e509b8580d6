"""A table as CSV, for a spreadsheet or a program."""

import csv
import io
import math
import re
from collections.abc import Sequence

from wardfed.data.spreadsheets import as_inert_cell
from wardfed.reporting.exhibits import Estimate, Table

_ENDS = ("estimate", "low", "high")
_NUMBER = re.compile(r"[-−]?([0-9]+|[1-9][0-9]{0,2}(,[0-9]{3})+)(\.[0-9]+)?(e[-−+]?[0-9]+)?")
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

Column = list[str]  # With its heading first.


def csv_of(table: Table, warning: str = "") -> bytes:
    """Returns the table in UTF-8, with the byte-order mark that Excel needs. A `warning` stands in every row."""
    columns = [[_text(table.headings[0]), *(_name(row[0]) for row in table.rows)]]
    for at, heading in enumerate(table.headings[1:], 1):
        columns += _columns(heading, [row[at] for row in table.rows])
    if warning:
        columns.append(["Privacy", *[warning] * len(table.rows)])
    csv.writer(file := io.StringIO()).writerows(zip(*columns, strict=True))
    return file.getvalue().encode("utf-8-sig")


def _columns(heading: str, cells: Sequence[str | Estimate]) -> list[Column]:
    """Estimates take three columns that hold numbers alone. Any words among them, as "Withheld", go into a fourth."""
    if all(isinstance(cell, str) for cell in cells):
        return [[_text(heading), *(_number(str(cell)) or _text(str(cell)) for cell in cells)]]
    of = heading.removesuffix(", with 95% interval")
    *numbers, notes = ([_text(end if of == "Estimate" else f"{of}: {end}")] for end in (*_ENDS, "note"))
    for cell in cells:
        for column, part in zip([*numbers, notes], _parts(cell), strict=True):
            column.append(part)
    return [*numbers, notes] if any(notes[1:]) else numbers


def _parts(cell: str | Estimate) -> list[str]:
    if isinstance(cell, str):
        return [number, "", "", ""] if (number := _number(cell)) else ["", "", "", _text(cell)]
    if not cell.interval:
        return ["", "", "", _text(", ".join(filter(None, [cell.text, cell.ends])))]
    return [*(f"{cell.interval[end]:z.10g}" if math.isfinite(cell.interval[end]) else "" for end in _ENDS), ""]


def _name(cell: str | Estimate) -> str:
    """A row's name stays as it is written, unless it is a negative number, which needs no quote."""
    text = cell if isinstance(cell, str) else cell.text
    return text if _number(text) == text else _text(text)


def _number(text: str) -> str:
    """Returns a printed number as programs read it, or nothing if the text is no number."""
    return text.replace("−", "-").replace(",", "") if _NUMBER.fullmatch(text) else ""


def _text(text: str) -> str:
    return as_inert_cell(_UNPRINTABLE.sub(" ", text))
