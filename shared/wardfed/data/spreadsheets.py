"""Writing users' text into a table that a spreadsheet may open."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import polars as pl

_SIGNS = r"[=+\-@\t\r]"
# Where the list separator is a semicolon, a spreadsheet begins a new cell at one, even inside quotes.
_FORMULA = re.compile(rf'(^|[;\n])(?=[ "]*{_SIGNS})')


def as_inert_text(cells: pl.Series) -> pl.Series:
    """Returns the cells with a quote before each that a spreadsheet would run as a formula, such as =A1."""
    return cells.str.replace(f"^({_SIGNS})", "'$1")


def as_inert_cell(text: str) -> str:
    """Returns one cell of prose, with a quote wherever a formula could begin."""
    return _FORMULA.sub(r"\1'", text)
