"""Ties the outcomes in a wide table's row to the stay whose admission or discharge stands in the same row."""

from datetime import timedelta

import polars as pl

from wardfed.data.events import AFTERWARDS, NO_WORDS, UNKNOWN
from wardfed.data.rules.clock import start_of_day

_LONGEST_STAY = timedelta(days=300)  # Within a study's usual horizon of a year.
_START, _END, _NEXT, _VALUE = pl.col("start"), pl.col("end"), pl.col("next"), pl.col("value")


def timed_outcomes(outcomes: pl.DataFrame, *, has_discharges: bool) -> pl.DataFrame:
    """Adds `time`, so that no stay takes the outcome of another.

    `outcomes` has `subject_id`, `code`, `value`, `is_status`, and the stay's `start` and `end` as `Clock.read` gave
    them. A status goes with its discharge. The other outcomes of a patient's last stay are beyond every window.
    `is_flag` marks a `death_in_hospital`, and `is_unsaid` a blank that nothing else in its row makes up for.
    """
    rows = outcomes.unique(maintain_order=True).with_columns(stay=pl.coalesce(_END, _START))
    rows = rows.filter((_VALUE.is_not_null() | pl.col("is_unsaid")).any().over("subject_id", "code"))
    if has_discharges:  # A patient who is still in hospital has only not died yet.
        says_no = _VALUE.str.to_lowercase().is_in(NO_WORDS) | _VALUE.str.contains(r"^0([.,]0*)?$")
        is_open = pl.col("is_flag") & _END.is_null().all().over("subject_id", "start")
        rows = rows.with_columns(value=pl.when(is_open & says_no).then(pl.lit(UNKNOWN)).otherwise(_VALUE))
    # An outcome may stand on only one of a stay's rows.
    rows = rows.filter(_VALUE.is_not_null() | _VALUE.is_null().all().over("subject_id", "code", "stay"))
    stays = rows.group_by("subject_id", "stay").agg(begun=_START.fill_null(pl.col("stay")).min())
    stays = stays.sort("stay").with_columns(next=pl.col("begun").shift(-1).over("subject_id"))
    before_next = pl.max_horizontal(_START, pl.min_horizontal(_NEXT - timedelta(days=1), _START + _LONGEST_STAY))
    time = (
        pl.when(pl.col("is_status") & _END.is_not_null())
        .then(_END)
        .when(_NEXT.is_null())
        .then(AFTERWARDS)
        .when(_START.is_null() | (start_of_day(_NEXT) > _END))
        .then(_END)
        .otherwise(before_next)
    )
    # A discharge without a status is left to the death record, if its table has one.
    rows = rows.filter(_VALUE.is_not_null() | _END.is_null() | ~pl.col("is_status") | pl.col("is_unsaid"))
    return rows.join(stays, on=["subject_id", "stay"], how="left", maintain_order="left").select(
        "subject_id", "code", "is_status", _VALUE.fill_null(UNKNOWN), time=time, is_id=False
    )
