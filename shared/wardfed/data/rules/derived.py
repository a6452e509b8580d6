"""Events that follow from others, worked out in one way for every format, and within each patient."""

import polars as pl

from wardfed.data.columns import stacked
from wardfed.data.events import as_events
from wardfed.data.rules import stay_ends
from wardfed.data.rules.clock import Clock, is_date
from wardfed.dictionary.lookup import Dictionary

_CODE, _TIME, _VALUE = pl.col("code"), pl.col("time"), pl.col("numeric_value")


def with_derived(as_read: pl.DataFrame, dictionary: Dictionary, clock: Clock) -> pl.DataFrame:
    """Puts whole patients' events on their clocks, and adds totals, follow-up and the outcomes of stays."""
    as_read = stacked([clock.resolved(as_read), *clock.follow_up(as_read)])
    events = clock.placed(as_read)
    codes = set(events["code"].unique())
    sums = [
        _sum(events, name, entry.sum_of)
        for name, entry in dictionary.variables.items()
        if entry.sum_of and codes.issuperset(entry.sum_of)
    ]
    if codes.isdisjoint(stay_ends.TELLING):
        return stacked([events, *sums])
    is_of_stay = events["code"].is_in(stay_ends.CODES)
    written = as_read.filter(is_of_stay)
    stays = events.filter(is_of_stay).with_columns(
        local=clock.local_times(written), is_date=written.select(is_date(_TIME)).to_series()
    )
    return pl.concat([events.filter(~is_of_stay), *sums, stay_ends.resolve_stay_ends(stays)])


def _sum(events: pl.DataFrame, name: str, parts: list[str]) -> pl.DataFrame:
    """Adds up the parts wherever all were recorded at one time, and the total was not.

    Of two values for a part, the lower counts.
    """
    values = events.filter(_CODE.is_in(parts), _VALUE.is_not_null(), _TIME.is_not_null())
    each = values.group_by("subject_id", "time", "code").agg(_VALUE.min())
    # Sorted, or the rounding would depend on the order of the rows.
    totals = each.group_by("subject_id", "time").agg(_VALUE.cast(pl.Float64).sort().sum(), parts=pl.len())
    totals = totals.join(events.filter(name == _CODE, _VALUE.is_not_null()), on=["subject_id", "time"], how="anti")
    return as_events(totals.filter(pl.col("parts") == len(parts)).with_columns(code=pl.lit(name)))
