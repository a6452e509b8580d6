"""The event table that every reader yields. Its columns are those of MEDS, with ids kept as text."""

from datetime import datetime
from pathlib import Path

import polars as pl

from wardfed.errors import UserError

EVENT_SCHEMA = pl.Schema(
    {
        "subject_id": pl.String(),
        "time": pl.Datetime("us"),  # Null for an outcome that the source gives without a time.
        "code": pl.String(),
        "numeric_value": pl.Float32(),
        "text_value": pl.String(),
    }
)

# The time of admission, for sources that record only the time since then.
NOMINAL_ADMISSION = datetime(2000, 1, 1)


def as_events(frame: pl.DataFrame) -> pl.DataFrame:
    """Puts a frame into the table's shape. Columns that it lacks are null."""
    return frame.select(
        (pl.col(name) if name in frame.columns else pl.lit(None)).cast(kind).alias(name)
        for name, kind in EVENT_SCHEMA.items()
    )


def read_event_table(path: Path, labelled: bool) -> pl.DataFrame:
    """An event table saved as Parquet, which is how `simulate` hands each site its share."""
    try:
        events = pl.read_parquet(path, glob=False)
    except (OSError, pl.exceptions.PolarsError):
        raise UserError(f"{path} is not a readable Parquet file. Check the path and the format.") from None
    if events.schema != EVENT_SCHEMA:
        columns = ", ".join(f"{name} ({kind})" for name, kind in EVENT_SCHEMA.items())
        raise UserError(f"{path} is not an event table. Its columns must be: {columns}.")
    return events.drop_nulls(["subject_id", "code"])
