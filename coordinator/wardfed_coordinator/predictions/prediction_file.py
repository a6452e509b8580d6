"""The CSV file that `predict` writes."""

from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from wardfed.data.ingestion.findings import Findings
from wardfed.data.row_order import in_order_of_rows
from wardfed.data.spreadsheets import as_inert_text
from wardfed.files import refuse_to_replace, writing_to
from wardfed.models.inputs import Examples
from wardfed.tasks.task import Task


def check_replaceable(path: Path, task: Task) -> None:
    """Raises UserError unless `path` is new, empty or an earlier prediction file with this task's columns."""
    headings = pl.DataFrame(schema=headings_of(task)).write_csv().encode().strip()
    refuse_to_replace(path, "prediction file", unless=lambda head: head.partition(b"\n")[0].strip() == headings)


def write_predictions(
    path: Path, task: Task, examples: Examples, predictions: NDArray[np.float32], findings: Findings
) -> int:
    """Writes the predictions as CSV, in the records' order, and returns the number of rows."""
    ids = pl.Series(examples.ids.tolist())
    hours = [examples.hours()] if task.is_hourly else []
    columns = [as_inert_text(ids), *hours, *predictions.reshape(len(examples), -1).T]
    table = pl.DataFrame(dict(zip(headings_of(task), columns, strict=True))).fill_nan(None)
    table = table[in_order_of_rows(examples, findings)]
    with writing_to(path):
        table.write_csv(path)
    return len(table)


def headings_of(task: Task) -> list[str]:
    """Returns the column names of this task's predictions, in a form that no spreadsheet runs as a formula."""
    keys = ["id", "hour"] if task.is_hourly else ["id"]
    classes = as_inert_text(
        pl.Series([f"class {level}" if level in keys else str(level) for level in task.class_levels], dtype=pl.String)
    )
    return [*keys, *(classes.to_list() or [task.prediction_name])]
