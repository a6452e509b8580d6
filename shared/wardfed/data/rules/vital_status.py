"""Deaths that the records give without a time. Such a patient must not pass for a survivor."""

import polars as pl

from wardfed.data import parsing
from wardfed.data.events import AFTERWARDS, as_events, happened
from wardfed.dictionary.lookup import Dictionary
from wardfed.naming import plain_name


def from_lost_times(rows: pl.DataFrame, dictionary: Dictionary) -> pl.DataFrame:
    """Returns an undated `death` for each of a reader's deaths that was dropped for its time, unless it says no."""
    text = parsing.texts(rows["value"])
    events = pl.DataFrame({"subject_id": parsing.identifiers(rows["subject_id"]), "text_value": text})
    events = events.with_columns(numeric_value=_died(text, dictionary).fill_null(text.cast(pl.Float32, strict=False)))
    return _undated(events.drop_nulls("subject_id").filter(happened()).select("subject_id"))


def from_vital_statuses(events: pl.DataFrame, dictionary: Dictionary) -> pl.DataFrame:
    """Returns an undated `death`, yes or no, for each vital status.

    A status does not say when the patient died. Only words count, since registers write either 0 or 1 for dead.
    """
    stated = events.select("subject_id", numeric_value=_died(events["text_value"], dictionary))
    return _undated(stated.drop_nulls())


def _died(text: pl.Series, dictionary: Dictionary) -> pl.Series:
    words = {plain_name(word): died for word, died in dictionary.variables["death"].words.items()}
    read = {one: words.get(plain_name(one)) for one in text.drop_nulls().unique()}
    return text.replace_strict(read, default=None, return_dtype=pl.Float32)


def _undated(rows: pl.DataFrame) -> pl.DataFrame:
    return as_events(rows.with_columns(time=AFTERWARDS, code=pl.lit("death")))
