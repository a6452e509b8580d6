"""Stays from visits and their parts, in one way for OMOP and FHIR, and within each patient."""

import polars as pl

from wardfed.data.events import DIED, UNKNOWN
from wardfed.data.ingestion.findings import NO_TIME, NO_VALUE, PART_OF_STAY, UNREADABLE_TIME
from wardfed.data.rules.clock import start_of_day

_START, _END, _DROPPED = pl.col("start"), pl.col("end"), pl.col("dropped")
_NOTHING = pl.lit(None, pl.String)


def time_problem(time: pl.Expr, is_written: pl.Expr) -> pl.Expr:
    """Gives the reason to drop an event without a time, which would hold in every window. Otherwise it is null."""
    return pl.when(time.is_null()).then(pl.when(is_written).then(pl.lit(UNREADABLE_TIME)).otherwise(pl.lit(NO_TIME)))


def unless_valued(value: pl.Expr) -> pl.Expr:
    """Gives the reason to drop a row whose value is null. Otherwise it is null."""
    return pl.when(value.is_null()).then(pl.lit(NO_VALUE))


def hospital_events(visits: pl.DataFrame, unsure: pl.Expr | bool = False) -> pl.DataFrame:
    """Returns the admissions and discharges of the stays that these visits make up.

    `visits` has the columns that `_stays` takes, and `status`. No `death` decides where `unsure` holds.
    """
    status = pl.col("status")
    last = pl.when((status == DIED).any()).then(pl.lit(DIED)).otherwise(status.sort_by(_END, status).last())
    stays, rest = _stays(visits, status=last)
    return pl.concat(
        [
            _events(pl.concat([stays, rest], how="diagonal"), "hospital_admission", _START, pl.col("id"), _DROPPED),
            _ends(stays, "hospital_discharge", pl.coalesce(status, pl.when(unsure).then(pl.lit(UNKNOWN)))),
        ]
    )


def icu_events(visits: pl.DataFrame) -> pl.DataFrame:
    """Returns the admissions, kinds of unit and discharges of ICU stays.

    `visits` has the columns that `_stays` takes, and `ward`.
    """
    ward = pl.col("ward")
    stays, rest = _stays(visits, ward=ward.drop_nulls().first())
    return pl.concat(
        [
            _events(pl.concat([stays, rest], how="diagonal"), "icu_admission", _START, pl.col("id"), _DROPPED),
            _events(stays.filter(ward.is_not_null()), "icu_type", _START, ward, _NOTHING),
            _ends(stays, "icu_discharge", _NOTHING),
        ]
    )


def _stays(visits: pl.DataFrame, **summary: pl.Expr) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Returns the stays, and the visits that begin none.

    `visits` has `subject_id`, `id`, `start`, `end`, `has_end` (readable or not), `is_icu` and `dropped`. A visit
    within another is part of it. So is one that only meets or overlaps it, where that is a move to or from an ICU.
    """
    visits = visits.with_columns(start=start_of_day(_START))
    reach = pl.max_horizontal(_START, _END)
    earlier = reach.cum_max().shift().over("subject_id")
    is_move = pl.col("is_icu") | pl.col("is_icu").shift().over("subject_id")
    continues = ((earlier > _START) & (reach <= earlier)) | ((earlier >= _START) & is_move)
    rest = ["is_icu", *summary]
    parts = (
        visits.filter(_DROPPED.is_null())
        # The id comes last, so that it settles only which id the stay has.
        .sort("subject_id", _START, _END, *rest, "id", descending=[False, False, True, *[False] * len(rest), False])
        .with_columns(begins=~continues.fill_null(False))
    )
    stays = parts.group_by(stay=pl.col("begins").cum_sum()).agg(
        pl.col("subject_id", "id", "start", "dropped").first(),
        end=pl.when(~_END.has_nulls()).then(_END.max()),
        has_end=pl.col("has_end").all(),
        **summary,
    )
    later = parts.filter(~pl.col("begins")).drop("begins").with_columns(dropped=pl.lit(PART_OF_STAY))
    return stays, pl.concat([later, visits.filter(_DROPPED.is_not_null())])


def _ends(stays: pl.DataFrame, code: str, value: pl.Expr) -> pl.DataFrame:
    return _events(stays.filter("has_end"), code, _END, value, time_problem(_END, pl.col("has_end")))


def _events(rows: pl.DataFrame, code: str, time: pl.Expr, value: pl.Expr, dropped: pl.Expr) -> pl.DataFrame:
    return rows.select("subject_id", code=pl.lit(code), time=time, value=value, dropped=dropped)
