"""Which windows meet a study's rules of inclusion. A rule sees nothing that came after its window."""

import re

import polars as pl

from wardfed.data.cohort.study_events import StudyEvents, level_position
from wardfed.data.cohort.tally import Tally
from wardfed.data.events import is_nominal
from wardfed.naming import plain_name
from wardfed.study.schema import Study
from wardfed.tasks.task import Level

_LONGEST_CELL = 2000  # Characters.
_BETWEEN_CODES = re.compile(r"[;|]|,(?!\d{1,2}\b)")  # A cell may list several. The comma of 428,0 is a decimal mark.


def eligible_windows(events: StudyEvents, windows: pl.DataFrame, name: str, study: Study, tally: Tally) -> pl.Series:
    """Returns the numbers of the windows that meet the rule on one variable.

    An hourly task decides at its first hour.
    """
    rule, hours = study.task.include[name], 0 if study.task.is_hourly else study.task.window_hours
    if rule.between:
        firsts = _first_values(events, windows, name, hours)
        return firsts.filter(pl.col("numeric_value").is_between(*rule.between))["window"]
    levels = rule.one_of or rule.none_of
    if study.is_code_set(name):
        coded = windows.join(_first_codes(events, name, levels, study.task.index_event), on="subject_id")
        is_known = pl.col("coded").is_null() | (pl.col("coded") <= pl.col("start") + pl.duration(hours=hours))
        listed = coded.filter(is_known)["window"]
        tally.coded_later[name] += len(coded) - len(listed)
    else:
        listed = _first_values(events, windows, name, hours).filter(level_position(levels).is_not_null())["window"]
    return listed if rule.one_of else windows["window"].filter(~windows["window"].is_in(listed.implode()))


def _first_values(events: StudyEvents, windows: pl.DataFrame, name: str, hours: int) -> pl.DataFrame:
    is_usable = pl.any_horizontal(pl.col("numeric_value", "text_value").is_not_null())
    return pl.concat(
        events.in_windows(some, [name])
        .filter(is_usable, pl.col("hour") <= hours)
        .sort("hour", "numeric_value", "text_value")
        .unique("window", keep="first")
        for some in events.in_slices(windows)
    )


def _first_codes(events: StudyEvents, name: str, prefixes: list[Level], index_event: str) -> pl.DataFrame:
    """Returns when each patient first had a code with one of the prefixes, or null if one such code has no time."""
    plain = set(map(plain_name, map(str, prefixes))) - {""}
    lengths = sorted(set(map(len, plain)))

    def is_listed(cell: str) -> bool:
        codes = map(plain_name, _BETWEEN_CODES.split(cell))
        return any(code[:length] in plain for code in codes for length in lengths)

    written = pl.coalesce("text_value", pl.col("numeric_value").cast(pl.String).str.strip_suffix(".0"))
    own = events.coded(name).with_columns(cell=written.str.head(_LONGEST_CELL)).drop_nulls("cell")
    own = own.filter(pl.col("cell").is_in(list(filter(is_listed, own["cell"].unique()))))
    own, time = _without_twins(own, events, index_event), pl.col("time")
    return own.group_by("subject_id").agg(coded=pl.when(~time.has_nulls()).then(time.min()))


def _without_twins(codes: pl.DataFrame, events: StudyEvents, index_event: str) -> pl.DataFrame:
    """Keeps one copy of each code.

    A stay's code stands both at its row's nominal time and at a real one. The index event says which counts.
    """
    rows = events.named("row").filter(is_nominal(pl.col("time"))).select("subject_id", "time", is_of_row=True)
    codes = codes.join(rows.unique(), on=["subject_id", "time"], how="left")
    counts = pl.col("is_of_row").fill_null(False) == (plain_name(index_event) == "row")
    return codes.filter(counts | ~counts.any().over("subject_id", "cell"))
