"""The record formats, by name."""

from collections.abc import Callable
from pathlib import Path

import polars as pl

from wardfed.data.events import read_event_table
from wardfed.data.physionet2012 import read_physionet_2012
from wardfed.errors import UserError

READERS: dict[str, Callable[[Path, bool], pl.DataFrame]] = {
    "physionet-2012": read_physionet_2012,
    "events": read_event_table,
}


def reader_for(path: Path, format_name: str) -> Callable[[Path, bool], pl.DataFrame]:
    reader = READERS.get(format_name.lower())
    if reader is None:
        raise UserError(f"There is no format {format_name!r}. The formats are: {', '.join(READERS)}.")
    if not path.exists():
        raise UserError(f"{path} does not exist. Give the folder that holds the records.")
    return reader


def read_events(path: Path, format_name: str, *, labelled: bool) -> pl.DataFrame:
    """With `labelled`, outcomes are required. Without it they are not even read."""
    return reader_for(path, format_name)(path, labelled)
