"""Steps that several readers take on a batch of rows."""

from collections.abc import Iterator

import polars as pl

from wardfed.data import parsing
from wardfed.data.ingestion.findings import NO_TIME, NO_VALUE, UNREADABLE_TIME

Batches = Iterator[pl.DataFrame]


def dropping(rows: pl.DataFrame, wrong: pl.Expr, reason: str) -> pl.DataFrame:
    """Marks the wrong rows as `dropped` for a reason. A row keeps the first reason that it was given."""
    marked = pl.when(wrong).then(pl.lit(reason))
    return rows.with_columns(dropped=pl.coalesce("dropped", marked) if "dropped" in rows else marked)


def timed(rows: pl.DataFrame) -> pl.DataFrame:
    """Drops rows whose time is empty or `NA`. They would hold at all times, and so enter every window."""
    if rows["time"].has_nulls():
        rows = dropping(rows, pl.col("time").is_null(), NO_TIME)
    if rows["time"].dtype == pl.String and not (has_digit := rows["time"].str.contains("[0-9]")).all():
        rows = dropping(rows, pl.lit(~has_digit), UNREADABLE_TIME)
    return rows


def named(rows: pl.DataFrame, code: str, text: str) -> pl.DataFrame:
    """Gives rows this code and the column `text` as their value.

    Those without a text, such as a drug's name, are dropped.
    """
    rows = rows.with_columns(code=pl.lit(code), value=parsing.texts(rows[text]))
    return dropping(rows, pl.col("value").is_null(), NO_VALUE)


def number_or_text(rows: pl.DataFrame, number: str, text: str) -> Batches:
    """Sets `value`. The text stands in for a missing number, so that it is counted as unreadable."""
    if rows[number].dtype == pl.String:
        yield rows.with_columns(value=number, otherwise=pl.col(text).cast(pl.String))
        return
    # Apart, since a typed number that became text would be subject to the mapping's decimal mark.
    has_number = pl.col(number).cast(pl.Float64).is_not_nan().fill_null(False)
    yield rows.filter(has_number).with_columns(value=number)
    yield rows.filter(~has_number).with_columns(value=text)
