"""A notebook's data frame as events, through the reader of plain tables."""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from wardfed.data.formats import read_events
from wardfed.data.ingestion.store import EventStore
from wardfed.data.mapping import Mapping
from wardfed.errors import UserError

if TYPE_CHECKING:
    import pandas as pd

_NAME = "the data frame"


def read_frame(frame: pl.DataFrame | pd.DataFrame, *, labelled: bool, mapping: Mapping) -> EventStore:
    """Returns the events of a data frame, which passes through a temporary Parquet file."""
    with tempfile.TemporaryDirectory(prefix="wardfed-") as folder:
        path = Path(folder) / "frame.parquet"
        _as_polars(frame).write_parquet(path)
        try:
            events = read_events(path, "table", labelled=labelled, mapping=mapping)
        except UserError as error:
            raise UserError(str(error).replace(str(path), _NAME)) from None
    findings = events.findings
    for by_table in (findings.rows_read, findings.read, findings.kept):
        by_table[_NAME] = by_table.pop(str(path), 0)
    for table, reason in list(findings.dropped):
        findings.dropped[_NAME, reason] = findings.dropped.pop((table, reason))
    return events


def _as_polars(frame: pl.DataFrame | pd.DataFrame) -> pl.DataFrame:
    if isinstance(frame, pl.DataFrame):
        if objects := [name for name, kind in frame.schema.items() if kind == pl.Object]:
            raise UserError(f"The column {objects[0]!r} must hold plain numbers, text or times. Convert it.")
        return frame
    if not ((pandas := sys.modules.get("pandas")) and isinstance(frame, pandas.DataFrame)):
        raise UserError(f"Give a path, or a pandas or polars data frame, not a {type(frame).__name__}.")
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    columns = [_column(str(name), cells) for name, cells in (frame.reset_index(named) if named else frame).items()]
    names = [column.name for column in columns]
    if twice := [name for name in names if names.count(name) > 1]:
        raise UserError(f"The data frame has two columns named {twice[0]!r}. Rename one.")
    return pl.DataFrame(columns)


def _column(name: str, cells: pd.Series[Any]) -> pl.Series:
    """Converts one column. `pl.from_pandas` would need pyarrow, and refuses a mix of numbers and words."""
    if isinstance(cells.dtype, np.dtype) and cells.dtype.kind in "biuf":
        return pl.Series(name, cells.to_numpy(), nan_to_null=True)
    return pl.Series(name, [str(cell) for cell in cells], pl.String).set(pl.Series(cells.isna().to_numpy()), None)
