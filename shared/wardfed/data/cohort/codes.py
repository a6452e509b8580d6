"""Which of a patient's codes, such as diagnoses or drugs, are on a study's list."""

import re

import polars as pl

from wardfed.data.cohort.study_events import StudyEvents
from wardfed.data.events import is_nominal
from wardfed.naming import plain_name
from wardfed.tasks.task import Level

_LONGEST_CELL = 2000  # Characters.
_BETWEEN_CODES = re.compile(r"[;|]|,(?!\d{1,2}\b)")  # A cell may list several. The comma of 428,0 is a decimal mark.


def listed_codes(events: StudyEvents, name: str, prefixes: list[Level], index_event: str) -> pl.DataFrame:
    """Returns the variable's events that hold a code with one of the prefixes, in any letter case and punctuation."""
    plain = set(map(plain_name, map(str, prefixes))) - {""}
    lengths = sorted(set(map(len, plain)))

    def is_listed(cell: str) -> bool:
        codes = map(plain_name, _BETWEEN_CODES.split(cell))
        return any(code[:length] in plain for code in codes for length in lengths)

    written = pl.coalesce("text_value", pl.col("numeric_value").cast(pl.String).str.strip_suffix(".0"))
    own = events.coded(name).with_columns(cell=written.str.head(_LONGEST_CELL)).drop_nulls("cell")
    own = own.filter(pl.col("cell").is_in(list(filter(is_listed, own["cell"].unique()))))
    return _without_twins(own, events, index_event)


def _without_twins(codes: pl.DataFrame, events: StudyEvents, index_event: str) -> pl.DataFrame:
    """Keeps one copy of each code.

    A stay's code stands both at its row's nominal time and at a real one. The index event says which counts.
    """
    rows = events.named("row").filter(is_nominal(pl.col("time"))).select("subject_id", "time", is_of_row=True)
    codes = codes.join(rows.unique(), on=["subject_id", "time"], how="left")
    counts = pl.col("is_of_row").fill_null(False) == (plain_name(index_event) == "row")
    return codes.filter(counts | ~counts.any().over("subject_id", "cell"))
