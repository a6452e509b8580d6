"""Which windows meet a study's rules of inclusion. A rule sees nothing that came after its window."""

import polars as pl

from wardfed.data.cohort.codes import listed_codes
from wardfed.data.cohort.study_events import StudyEvents, level_position
from wardfed.data.cohort.tally import Tally
from wardfed.study.schema import Study
from wardfed.tasks.task import Level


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
    own, time = listed_codes(events, name, prefixes, index_event), pl.col("time")
    return own.group_by("subject_id").agg(coded=pl.when(~time.has_nulls()).then(time.min()))
