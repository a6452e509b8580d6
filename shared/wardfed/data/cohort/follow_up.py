"""Labels that are times to an event: how long each example was followed, and whether that ended in the outcome."""

import numpy as np
import polars as pl

from wardfed.data.cohort.labels import CENSORED, with_next
from wardfed.data.cohort.study_events import StudyEvents
from wardfed.data.events import AFTERWARDS
from wardfed.data.parsing import is_censored
from wardfed.tasks.task import FollowUp

NO_TIME = "the time of follow-up is missing, negative or not a number"
NO_FOLLOW_UP = "no record shows any follow-up after the window and gap"

_LEAST_SHARE = 1e-9  # A time of 0 would lose its sign.
_LAST_MEASURED = pl.col("^last_measured$")  # It is there only if the study follows patients by their measurements.
_PROBLEM, _SPAN, _IS_EVENT = pl.col("problem"), pl.col("span"), pl.col("is_event")


def with_times(examples: pl.DataFrame, events: StudyEvents, follow_up: FollowUp) -> pl.DataFrame:
    """Turns the yes or no that `with_labels` gave into a time, as a share of the horizon that is negative if censored.

    An event after the horizon is a censoring at the horizon.
    """
    examples = _from_column(examples, events, follow_up.column) if follow_up.column else _from_events(examples)
    horizon = float(np.float32(follow_up.horizon))  # Rounded as a cell is, so that an event right on it counts.
    share = pl.when(horizon > _SPAN).then((_SPAN * (1 / horizon)).clip(_LEAST_SHARE)).otherwise(1.0)
    label = pl.when(_IS_EVENT & (horizon >= _SPAN)).then(share).otherwise(-share)
    return examples.with_columns(label=pl.when(_PROBLEM.is_null()).then(label.cast(pl.Float32)))


def _from_column(examples: pl.DataFrame, events: StudyEvents, column: str) -> pl.DataFrame:
    """Takes the time from the cell that was recorded with the outcome."""
    value, text, timed = pl.col("numeric_value").cast(pl.Float64), pl.col("text_value"), pl.col("timed")
    is_bound = is_censored(text).fill_null(False)
    is_usable = value.is_finite() & (value >= 0) & (~is_bound | text.str.contains("[>≥]"))
    cells = events.named(column).group_by("subject_id", timed=pl.col("time").fill_null(AFTERWARDS))
    times = cells.agg(span=value.filter(is_usable).max(), is_bound=is_bound.any())
    examples = with_next(examples, times, "start", "timed").with_columns(is_event=pl.col("label") == 1)
    is_own = (timed <= pl.col("horizon")) | (timed == AFTERWARDS)
    is_known = is_own & _SPAN.is_not_null() & ~(_IS_EVENT & pl.col("is_bound"))  # ">365" suits only a censoring.
    return examples.with_columns(problem=_PROBLEM.fill_null(pl.when(~is_known.fill_null(False)).then(pl.lit(NO_TIME))))


def _from_events(examples: pl.DataFrame) -> pl.DataFrame:
    """Counts the hours from the end of the gap to the outcome, or else to an end or competing event or the last record.

    An outcome on a later day than follow-up ended does not count, since those without one are not known for as long.
    """
    end, found = pl.col("end"), pl.col("found")
    stop = pl.min_horizontal(pl.coalesce(pl.when(end < AFTERWARDS).then(end), "latest"), "competed", _LAST_MEASURED)
    is_event = (found.dt.date() <= stop.dt.date()).fill_null(False)
    hours = (pl.when(is_event).then(found).otherwise(stop) - pl.col("due")).dt.total_microseconds() * (1 / 3.6e9)
    examples = examples.with_columns(is_event=is_event, span=hours.cast(pl.Float32).cast(pl.Float64))
    unfollowed = pl.when(~(_IS_EVENT | (_SPAN > 0)).fill_null(False)).then(pl.lit(NO_FOLLOW_UP))
    return examples.with_columns(problem=pl.when(_PROBLEM != CENSORED).then(_PROBLEM).otherwise(unfollowed))
