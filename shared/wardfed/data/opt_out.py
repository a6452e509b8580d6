"""The patients who have said no: a text file with a `patient_id` column."""

import io
import re

import polars as pl

from wardfed.data.files.delimited import read_rows
from wardfed.data.files.discovery import TextFile
from wardfed.data.parsing import comparable_id
from wardfed.data.rules.ids import OTHER_ID
from wardfed.errors import UserError
from wardfed.naming import plain_name

COLUMN = "patient_id"


def opt_outs_in(file: TextFile) -> pl.Series:
    """Returns the distinct ids on an opt-out list, in their comparable form.

    An id that might not match its patient is an error, since that patient would be used unnoticed.
    """
    rows = read_rows([file], [COLUMN])
    _refuse_ids_above_header(file)
    cell = pl.col(COLUMN).str.normalize("NFKC").str.strip_chars(" \t;|\"'")
    rows.refuse(cell == "", f"the row has no {COLUMN}. Fill it in, or remove the row.")
    rows.refuse(
        cell.str.contains(r"(?i)^\d[.,]\d+e\+?\d+$|^\de\+\d+$|^\d{1,3}([.,' ]\d{3})+$"),
        f"{{{COLUMN}!r:.40}} looks like an id that a spreadsheet has rewritten. Format the column as text.",
    )
    rows.refuse(
        cell.str.contains(r"[\s,;|\"=<>*\p{C}]"),
        f"{{{COLUMN}!r:.40}} is not one plain id. Write one id on each row, and nothing else in its column.",
    )
    return rows.frame.select(comparable_id(cell)).to_series().unique()


def aliases_in(events: pl.DataFrame) -> pl.DataFrame:
    """Returns each `subject_id`, with every id that it is `known_as`, in the form that the list has."""
    own = events.select(pl.col("subject_id").unique()).with_columns(known_as="subject_id")
    others = events.filter(pl.col("code") == OTHER_ID).select("subject_id", known_as="text_value")
    return pl.concat([own, others]).with_columns(comparable_id(pl.col("known_as")))


def has_opted_out(opt_outs: pl.Series, aliases: pl.DataFrame) -> pl.Series:
    """Returns the ids, as the events spell them, of the patients on the list under any of their ids."""
    return aliases.filter(pl.col("known_as").is_in(opt_outs.implode()))["subject_id"].unique()


def _refuse_ids_above_header(file: TextFile) -> None:
    """Stops at what could be an id above the header.

    Sorting a sheet can move its header down. A title has words; a cell that is one word may be an id.
    """
    for number, line in enumerate(io.StringIO(file.text, newline=None), start=1):
        cells = [cell.strip(" \n\"'") for cell in re.split(r"[,;\t|]", line)]
        if plain_name(COLUMN) in map(plain_name, cells):
            return
        names_separator = re.fullmatch(r"(?i)sep=.\s*", line)  # A first line that Excel understands.
        if not names_separator and any(len(cell.split()) == 1 for cell in cells):
            raise UserError(f"{file.name}, line {number}: this could be an id. Move it below the header, or remove it.")
