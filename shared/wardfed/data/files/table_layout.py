"""Where a table's header is, and which rows below it are not records."""

import re
from collections.abc import Sequence

import polars as pl

from wardfed.errors import UserError
from wardfed.naming import plain_name

SEPARATORS = ",;\t|"
MOST_TITLE_LINES = 20
TOTAL = r"(?i)^((grand|sub)[ -]?)?(totals?|sum|mean|average):?$"
_MOST_COLUMNS = 10_000
_ID = re.compile(r"(patient|subject|person|encounter|stay|visit|admission|hadm|record|row)\w*(id|nbr|number)|mrn|id")
_NUMBER = re.compile(r"\s*-?[.,]?\d[\d.,]*\s*")
_PADDING = ' \t\r\u00a0\ufeff"'

Rows = Sequence[Sequence[str]]


def is_id(heading: str, patient_column: str | None) -> bool:
    """Says whether a heading is a usual name for an id, or is the mapping's patient column."""
    name = plain_name(heading[:100])
    return bool(_ID.fullmatch(name)) or name == plain_name(patient_column or "patient")


def names_an_id(row: Sequence[str], patient_column: str | None) -> bool:
    """Says whether a row of several cells has the heading of an id, and so may be a header."""
    return len(row) > 1 and any(is_id(cell, patient_column) for cell in row)


def width(row: Sequence[str]) -> int:
    """Counts a row's filled cells. The first counts even if empty, since pandas leaves its index without a name."""
    filled = sum(bool(cell.strip()) for cell in row)
    return filled and filled + (not row[0].strip())


def header_row(rows: Rows, patient_column: str | None) -> int:
    """Returns the header's position among a file's first rows.

    A title has fewer cells than the table. Where it has as many, the header is known by a name above ids.
    """
    fullest = max(map(width, rows), default=0)
    full = [
        at
        for at, row in enumerate(rows)
        if row and 4 * width(row) >= 3 * fullest and not (row[0].startswith("#") and len(row[0].split()) > 2)
    ]
    for at in full:
        for column in (column for column, cell in enumerate(rows[at]) if is_id(cell, patient_column)):
            below = [row[column] for row in rows[at + 1 :] if len(row) > column]
            # A legend lists the name too, but with other names below it.
            if at == full[0] or 2 * sum(any(map(str.isdigit, cell)) for cell in below) > len(below):
                return at
    # With numbers for the most part, it is a record that has too many cells.
    is_words = full and 2 * sum(any(map(str.isalpha, cell)) for cell in rows[full[0]]) >= width(rows[full[0]])
    return full[0] if is_words else 0


def first_record(rows: Rows, columns: Sequence[str], source: str) -> int:
    """Returns the position of the first record in a file whose headings the mapping gives.

    Only lines of a single cell can be titles.
    """
    at = next((at for at, row in enumerate(rows) if width(row) >= min(2, len(columns))), None)
    if at is None:
        raise UserError(f"{source} has no rows of {len(columns)} cells, as table.columns in the mapping has names.")
    first, second = rows[at], next(filter(width, rows[at + 1 :]), ())
    if len(first) < len(columns) or any(map(str.strip, first[len(columns) :])):
        raise UserError(
            f"{source}: its first row has {len(first)} cells, and table.columns in the mapping has {len(columns)} "
            'names. Name every column, with "" for one that is not to be read.'
        )
    if list(map(plain_name, first[: len(columns)])) == list(map(plain_name, columns)):
        return at + 1
    if any(map(_NUMBER.fullmatch, second)) and not any(map(_NUMBER.fullmatch, first)) and len(set(first)) == len(first):
        raise UserError(
            f"{source} seems to have a header of its own, which begins with {first[0]!r:.40}. "
            "Remove that line, or table.columns from the mapping."
        )
    return at


def headings_of(row: Sequence[str], source: str) -> list[str]:
    """Returns a header's cells with plain spacing. Raises UserError if it is empty or has too many."""
    if not width(row):
        raise UserError(f"{source} has no header line. It is empty or damaged.")
    if len(row) > _MOST_COLUMNS:
        raise UserError(f"{source} has more than {_MOST_COLUMNS:,} columns. Export it as a long table.")
    return [" ".join(cell.split()) for cell in row]


def records(rows: pl.DataFrame, headings: Sequence[str], *, begins_with_id: bool) -> tuple[pl.DataFrame, list[str]]:
    """Drops blank rows, repeats of the header, totals and footers.

    Returns the other rows, and the first cells of a few totals and footers, for a remark.

    A total or a footer is known only by standing where an id should: elsewhere, "Total" may be an answer.
    """
    labels = rows[:, 0]
    # All begin with a digit, as in most large tables, and the last are no footer such as "2 rows selected".
    if not ((labels < "0") | (labels >= ":")).any() and not labels.tail(MOST_TITLE_LINES).str.contains(" ").any():
        return rows, []
    label = labels.str.strip_chars(_PADDING)
    repeats = label.str.to_lowercase() == headings[0].lower()
    is_total = label.str.contains(TOTAL) | label.str.contains(r"^[-=]{2,}$")
    is_prose = label.str.contains(r"\s|^\W*$")
    suspects = (repeats | ((is_total | is_prose) if begins_with_id else label == "")).arg_true()
    if suspects.is_empty():
        return rows, []
    cells = rows[suspects].select(pl.all().str.strip_chars(_PADDING).fill_null(""))
    is_header = pl.all_horizontal(
        pl.col(column).str.replace_all(r"\s+", " ").str.to_lowercase() == heading.lower()
        for column, heading in zip(cells.columns, headings, strict=True)
    )
    stands_alone = pl.sum_horizontal(pl.all() != "") <= ((pl.first() != "") & (rows.width > 1))
    kinds = cells.select(header=is_header, alone=stands_alone)
    if begins_with_id and (repeats.gather(suspects) & ~kinds["header"]).any():
        raise UserError("A second header, with other columns, stands among its rows. Keep one table in each file.")
    gone = suspects.filter(kinds["header"] | (~repeats.gather(suspects) & kinds["alone"]) | is_total.gather(suspects))
    is_kept = pl.repeat(True, len(rows), eager=True).scatter(gone, False)
    return rows.filter(is_kept), label.filter(~is_kept & ~repeats & (label != "")).head(3).to_list()
