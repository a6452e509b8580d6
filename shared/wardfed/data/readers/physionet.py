"""What the readers of the PhysioNet challenges share. Their cells are read by the same rules as a table's."""

import polars as pl

from wardfed.data import parsing
from wardfed.data.mapping import Mapping


def number_and_text(cells: pl.Series, mapping: Mapping) -> tuple[pl.Series, pl.Series]:
    """Splits cells into a batch's `typed_number` and `value`, for a reader that must compute with the numbers.

    The text is kept only where a cell is neither a number nor missing. Ingestion reads it as a bound or a word, and
    the study counts what is left as unreadable.
    """
    number = parsing.numbers(cells, mapping).alias("typed_number")
    text, others = cells.clear(len(cells)).alias("value"), number.is_null().arg_true()
    return number, text.scatter(others, parsing.texts(cells.gather(others)))


def as_unreadable(column: str, text: pl.Expr) -> pl.Expr:
    """Prefixes a cell with its column's name, so that it is reported and cannot pass for a bound or a known word."""
    return f"{column}: " + text
