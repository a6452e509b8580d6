"""Predictions in the order of the table that they were made from."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from wardfed.data.ingestion.findings import Findings
from wardfed.models.inputs import Examples


def in_order_of_rows(examples: Examples, findings: Findings) -> NDArray[np.int64]:
    """Returns the position of the example that answers each row, so a repeated row's comes twice.

    Examples that answer no row follow, by id.
    """
    ids = pl.Series(examples.ids.tolist(), dtype=pl.String)
    own = pl.DataFrame({"id": ids}).with_row_index("at")
    if not findings.rows:
        return _by_id(own).to_numpy().astype(np.int64)
    rows = pl.concat(findings.rows)
    if ids.is_unique().all():
        keys, rows = ["id"], rows.filter(turn=0)
    else:
        keys = ["subject_id", "id", "turn"]
        own = own.with_columns(subject_id=pl.Series(examples.patient_ids.tolist(), dtype=pl.String))
        own = own.with_columns(turn=pl.int_range(pl.len()).over("subject_id", "id"))
    answers = rows.join(own, on=keys, maintain_order="left")["at"]
    others = _by_id(own.filter(~pl.col("at").is_in(answers.implode())))
    return pl.concat([answers, others]).to_numpy().astype(np.int64)


def _by_id(examples: pl.DataFrame) -> pl.Series:
    return examples.sort(pl.col("id").str.len_bytes(), "id", maintain_order=True)["at"]
