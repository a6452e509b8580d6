"""The event table that every format is read into. Its columns are those of MEDS, with ids kept as text."""

from datetime import datetime, timedelta
from typing import TypeVar

import polars as pl

from wardfed.dictionary.yes_no import other_spellings

EVENT_SCHEMA = pl.Schema(
    {
        "subject_id": pl.String(),
        "time": pl.Datetime("us"),  # Null for what always holds, such as gender.
        "code": pl.String(),
        "numeric_value": pl.Float32(),
        "text_value": pl.String(),
        "unit": pl.String(),  # Null where the source names none: the value is then in the study's unit.
    }
)

NO_EVENTS = pl.DataFrame(schema=EVENT_SCHEMA)

DAY_MICROSECONDS = 86_400 * 10**6
# The time of admission, for sources that record only the time since then.
NOMINAL_ADMISSION = datetime(2000, 1, 1)
# A table's rows without a time are put this far apart, so that no window holds two of them.
ROW_DAYS = 1100
# The time of an outcome that the source gives without one. No window reaches it.
AFTERWARDS = datetime(9999, 1, 1)

# What is dated only is known at the last second of its day.
REST_OF_DAY = timedelta(days=1, seconds=-1)

# Sources hide higher ages in different ways, so all of them count as this one.
OLDEST_AGE = 90
# The text of a `hospital_discharge`. Without one, the `death` events decide.
DIED, ALIVE, UNKNOWN = "died", "alive", "unknown"

UNKNOWN_WORDS = [UNKNOWN, "unk", "not known", "not recorded", "not available", "no info", "no information"]

_ANSWERS = {"no": 0, "yes": 1} | {str(word): answer for word, answer in other_spellings(["no", "yes"]).items()}
NO_WORDS, YES_WORDS = ([word for word in _ANSWERS if word.isalpha() and _ANSWERS[word] == one] for one in (0, 1))

_Times = TypeVar("_Times", pl.Expr, pl.Series)


def as_events(frame: pl.DataFrame) -> pl.DataFrame:
    """Puts a frame into the table's shape. Columns that it lacks are null."""
    return pl.DataFrame(
        [
            frame[name].cast(kind) if name in frame else nulls(name, len(frame), kind)
            for name, kind in EVENT_SCHEMA.items()
        ]
    )


def nulls(name: str, length: int, kind: pl.DataType | type[pl.DataType] = pl.String) -> pl.Series:
    """Returns a series that holds only nulls."""
    return pl.Series(name, [None], kind).new_from_index(0, length)


def happened() -> pl.Expr:
    """Is false for an event that says that it did not happen, as 0 does in a column `death`."""
    says_no = pl.col("text_value").str.to_lowercase().is_in(NO_WORDS)
    return ~((pl.col("numeric_value") == 0) | says_no).fill_null(False)


def says_unknown() -> pl.Expr:
    """Is true for an event whose text is one of `UNKNOWN_WORDS`, in any letter case."""
    return pl.col("text_value").str.to_lowercase().is_in(UNKNOWN_WORDS).fill_null(False)


def is_midnight(time: _Times) -> _Times:
    """Marks the times that are at exactly 00:00, and so may stand for a date alone. They must be in microseconds."""
    return time.to_physical() % DAY_MICROSECONDS == 0


def is_nominal(time: pl.Expr) -> pl.Expr:
    """Marks the times that could be those given to a table's rows that have none."""
    return (time - NOMINAL_ADMISSION).dt.total_microseconds() % (ROW_DAYS * DAY_MICROSECONDS) == 0


def days_between(start: pl.Expr, end: pl.Expr) -> pl.Expr:
    """Gives the days between two times.

    From the start of one date to the end of another, this is the difference of the dates, as hospitals count it.
    """
    seconds = (end - start).dt.total_seconds()
    days = ((seconds + 1) * (1 / 86_400)).round()
    rest = (seconds + 1 - days * 86_400).abs()  # It is an hour where summer time began or ended.
    are_dates = (end.dt.second() == 59) & (days > 0) & ((rest == 0) | ((rest == 3600) & is_midnight(start)))
    return pl.when(are_dates).then(days - 1).otherwise(seconds * (1 / 86_400))
