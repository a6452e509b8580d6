"""Categories, codes and notes as summaries."""

import zlib
from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from wardfed.data.cohort.study_events import level_position
from wardfed.data.cohort.tally import Tally
from wardfed.data.columns import changes, where
from wardfed.modalities.clinical.timeline import Timeline
from wardfed.modalities.modality import Encoder
from wardfed.naming import plain_name
from wardfed.study.variables import CodeSet
from wardfed.tasks.task import Level

_WRITTEN = pl.coalesce("text_value", pl.col("numeric_value").cast(pl.String))


def first_values(values: pl.DataFrame, variables: range) -> pl.DataFrame:
    """Returns the first value of each of these variables in each window."""
    own = where(values, (values["variable"] >= variables.start) & (values["variable"] < variables.stop))
    own = where(own, own["text_value"].is_not_null() | own["numeric_value"].is_not_null())
    own = own.sort("variable", "window", "hour", "numeric_value", "text_value")
    return where(own, changes(own["variable"].to_numpy(), own["window"].to_numpy()))


def one_hot(
    firsts: pl.DataFrame, name: str, levels: Sequence[Level], timeline: Timeline, tally: Tally
) -> NDArray[np.bool_]:
    """Returns rows × levels, true at the level that each row sees. Unknown levels are counted in `tally`."""
    firsts = firsts.with_columns(column=level_position(levels))
    tally.values[name] += len(firsts)
    if firsts["column"].has_nulls():
        for text, count in firsts.filter(pl.col("column").is_null()).group_by(_WRITTEN.str.head(40)).len().iter_rows():
            tally.unknown_levels[name, text] += count
    return _present(firsts, len(levels), timeline)


def multi_hot(values: pl.DataFrame, name: str, codes: CodeSet, timeline: Timeline, tally: Tally) -> NDArray[np.bool_]:
    """Returns rows × codes, true for each code that a row sees.

    A code counts by its first letters and digits. One outside the vocabulary is hashed, if there are buckets.
    """
    vocabulary = {plain_name(code)[: codes.characters]: at for at, code in enumerate(codes.vocabulary)}

    def column(text: str) -> int | None:
        code = plain_name(text)[: codes.characters]
        if code in vocabulary or not (code and codes.buckets):
            return vocabulary.get(code)
        return len(codes.vocabulary) + zlib.crc32(code.encode()) % codes.buckets

    values = values.drop_nulls("text_value").sort("window")
    tally.values[name] += len(values)
    columns = {text: column(text) for text in values["text_value"].unique()}
    values = values.with_columns(
        column=pl.col("text_value").replace_strict(columns, default=None, return_dtype=pl.Int64)
    )
    return _present(values, codes.width, timeline)


def mean_embeddings(
    values: pl.DataFrame, width: int, encoder: Encoder | None, timeline: Timeline
) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """Returns the mean over the notes that each row sees, and whether it sees any."""
    notes = distinct_notes(values)
    window, hour = notes["window"].to_numpy(), notes["hour"].to_numpy()
    means = np.zeros((len(notes) + 1, width), dtype=np.float32)
    if encoder:
        starts = np.flatnonzero(changes(window))
        for start, count in zip(starts, np.diff(starts, append=len(notes)), strict=True):
            vectors = encoder(notes["text_value"][start : start + count].to_list())
            means[start : start + count] = vectors.cumsum(0) / np.arange(1, count + 1)[:, None]
    latest = timeline.latest(window, hour, np.zeros_like(window), 1)
    return means[latest[:, 0]], latest >= 0


def distinct_notes(values: pl.DataFrame) -> pl.DataFrame:
    """Returns the distinct notes by window and hour.

    They go by hash, since sorting texts would copy each for every window.
    """
    notes = values.select("window", "hour", "text_value").drop_nulls()
    keys = notes.with_columns(pl.col("text_value").hash())
    return notes[keys.with_row_index().unique(keys.columns).sort(keys.columns)["index"]]


def _present(values: pl.DataFrame, width: int, timeline: Timeline) -> NDArray[np.bool_]:
    if values["column"].has_nulls():
        values = values.drop_nulls("column")
    window, hour, column = (values[name].to_numpy() for name in ("window", "hour", "column"))
    return timeline.latest(window, hour, column, width) >= 0
