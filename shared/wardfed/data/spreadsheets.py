"""Writing users' text into a table that a spreadsheet may open."""

import polars as pl


def as_inert_text(cells: pl.Series) -> pl.Series:
    """Returns the cells with a quote before each that a spreadsheet would run as a formula, such as =A1."""
    return cells.str.replace(r"^([=+\-@\t\r])", "'$1")
