"""Who is in a study, from when, and with what outcome."""

import polars as pl

from wardfed.study.schema import Task


def select_cohort(events: pl.DataFrame, task: Task) -> pl.DataFrame:
    """One row per patient, at the first index event: `subject_id`, `start`, and `label` or null."""
    code, value = pl.col("code"), pl.col("numeric_value")
    starts = (
        events.lazy()
        .filter(code == task.index_event, pl.col("time").is_not_null())
        .group_by("subject_id")
        .agg(start=pl.col("time").min())
    )
    labels = (
        events.lazy()
        .filter(code == task.outcome, value.is_in([0.0, 1.0]))
        .group_by("subject_id")
        .agg(label=value.max())
    )
    by_number = pl.col("subject_id").str.len_bytes(), pl.col("subject_id")
    return starts.join(labels, on="subject_id", how="left").sort(by_number).collect()
