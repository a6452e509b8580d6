"""When each stay ended, and whether in death. What is not known, or cannot be, gives no label."""

from datetime import timedelta
from typing import Literal

import polars as pl

from wardfed.data.events import (
    AFTERWARDS,
    ALIVE,
    DIED,
    UNKNOWN,
    YES_WORDS,
    as_events,
    happened,
    is_midnight,
    says_unknown,
)
from wardfed.data.rules.discharge_status import IN_HOSPITAL, STATUS

_ENDS = ("hospital_discharge", "icu_discharge", STATUS)
CODES = [*_ENDS, "hospital_admission", "icu_admission", "death", "death_in_hospital"]
TELLING = {
    *_ENDS,
    "hospital_admission",
    "death_in_hospital",
}  # Without any of these, `resolve_stay_ends` changes nothing.

_CODE, _TIME, _STATUS, _DAY = pl.col("code"), pl.col("time"), pl.col("text_value"), pl.col("day")
_KEYS = ["subject_id", "time"]
_AN_INSTANT, _A_DAY = timedelta(milliseconds=1), timedelta(days=1)


def resolve_stay_ends(events: pl.DataFrame) -> pl.DataFrame:
    """Adds `death_in_hospital` at each discharge, and ends a fatal stay at the death, where that came first.

    A patient who died in hospital and has no time of death gets a `death`. Any shortcut here must give just what the
    long way would, since other patients' rows decide whether it is taken.

    `events` have `CODES`, and also their `local` time and `is_date`.
    """
    events = events.with_columns(day=pl.col("local").dt.date())
    is_real = _TIME.is_not_null() & happened()
    kinds = events.filter(is_real | (_CODE == STATUS)).partition_by("code", as_dict=True)
    ends, icu_ends, statuses, admissions, icu_admissions = (kinds.get((code,), events.clear()) for code in CODES[:5])
    rest = events.filter(~(_CODE.is_in(_ENDS) & is_real), _CODE != STATUS)
    icu_ends = _before_readmission(icu_ends, icu_admissions)
    stated = events.filter(_CODE == "death_in_hospital")
    if all(map(pl.DataFrame.is_empty, (ends, statuses, stated))) and admissions["subject_id"].is_unique().all():
        return pl.concat([as_events(rest), as_events(icu_ends)])

    arrivals = pl.concat([admissions, icu_admissions])
    ends, statuses = _with_statuses(ends, statuses, arrivals)
    # The time that a source gives to a stay that goes on is that of the export.
    icu_ends = icu_ends.join(ends.filter(_STATUS == IN_HOSPITAL), on=_KEYS, how="anti")
    ends = _before_readmission(ends.filter(_STATUS.ne_missing(IN_HOSPITAL)), admissions)
    deaths = events.filter(_CODE == "death", happened())
    ends = _judged(ends, admissions, arrivals, deaths)
    outcomes = pl.concat(
        [
            ends.select(*_KEYS, "died"),
            statuses.select("subject_id", _TIME.fill_null(AFTERWARDS), died=_says_died()),
            _unclosed(admissions, ends),
        ],
        how="diagonal",
    )
    outcomes = outcomes.join(stated, on="subject_id", how="anti").select(
        *_KEYS,
        code=pl.lit("death_in_hospital"),
        numeric_value="died",
        text_value=pl.when(pl.col("died").is_null()).then(pl.lit(UNKNOWN)),
    )
    fatal = pl.concat(map(as_events, [stated, outcomes])).filter(_says_yes())
    implied = _implied_deaths(fatal, ends, arrivals, events.filter(_CODE == "death"))
    return pl.concat(map(as_events, [_with_times_of_death(rest, ends), icu_ends, ends, outcomes, implied]))


def _says_yes() -> pl.Expr:
    return (pl.col("numeric_value") == 1) | _STATUS.str.to_lowercase().is_in(YES_WORDS)


def _says_died() -> pl.Expr:
    return pl.when(_STATUS.is_in([DIED, ALIVE])).then(_STATUS == DIED)


def _with_nearest(
    rows: pl.DataFrame, others: pl.DataFrame, side: Literal["backward", "forward"], on: str = "time", **columns: pl.Expr
) -> pl.DataFrame:
    """Adds `columns` of the patient's nearest row of `others` on that side."""
    others = others.select("subject_id", _TIME.alias(on), **columns).sort(on)
    return rows.sort(on).join_asof(others, on=on, by="subject_id", strategy=side, check_sortedness=False)


def _with_statuses(
    ends: pl.DataFrame, statuses: pl.DataFrame, arrivals: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Returns the discharges, each with the latest status given for it apart, and the statuses that are left."""
    if statuses.is_empty():
        return ends, statuses
    known = ends.group_by("subject_id").agg(times=_TIME, last=_TIME.max())
    known = known.join(arrivals.group_by("subject_id").agg(arrived=_TIME.max()), on="subject_id", how="left")
    since = (
        pl.when(_TIME.fill_null(AFTERWARDS) == AFTERWARDS)  # It is that of the last stay, which may have no discharge.
        .then(pl.when((pl.col("arrived") <= pl.col("last")).fill_null(True)).then("last"))
        .when(pl.col("times").list.contains(_TIME))
        .then(_TIME)
        .otherwise(_TIME - _A_DAY)  # It may have been entered a little after its discharge.
    )
    statuses = statuses.join(known, on="subject_id", how="left").with_columns(since=since.fill_null(AFTERWARDS))
    statuses = _with_nearest(statuses, ends, "forward", "since", end=_TIME)
    latest = _STATUS.filter(_TIME.eq_missing(_TIME.max()), _STATUS != UNKNOWN)
    stated = statuses.group_by("subject_id", "end").agg(
        stated=pl.when(latest.n_unique() == 1).then(latest.first()).otherwise(pl.lit(UNKNOWN))
    )
    ends = ends.join(stated, left_on=_KEYS, right_on=["subject_id", "end"], how="left")
    return (
        ends.with_columns(text_value=pl.coalesce("stated", _STATUS)).drop("stated"),
        statuses.filter(pl.col("end").is_null(), _STATUS != IN_HOSPITAL),
    )


def _before_readmission(ends: pl.DataFrame, admissions: pl.DataFrame) -> pl.DataFrame:
    """A discharge that is dated only comes before the next admission, even on the same day."""
    ends = ends.unique()
    if not ends["is_date"].any():
        return ends
    number = _TIME.rank("dense").over("subject_id")
    rows = _with_nearest(ends, admissions, "backward", admitted=_TIME, admission_day=_DAY, begun=number)
    rows = rows.sort("time", _STATUS == DIED, _STATUS, "is_date", "local")
    rows = rows.with_columns(ended=pl.int_range(pl.len()).over("subject_id") + 1)
    is_earlier = pl.col("is_date") & (pl.col("admission_day") == _DAY) & (pl.col("begun") > pl.col("ended"))
    time = pl.when(is_earlier).then(pl.col("admitted") - _AN_INSTANT).otherwise(_TIME)
    return rows.with_columns(time=time).select(ends.columns)


def _judged(ends: pl.DataFrame, admissions: pl.DataFrame, arrivals: pl.DataFrame, deaths: pl.DataFrame) -> pl.DataFrame:
    """Adds `died` to each discharge. The status decides, and without one the death record."""
    # A source may give the date as well as the time, which is the more precise.
    deaths = deaths.with_columns(pl.when(_TIME < AFTERWARDS, ~says_unknown()).then(col) for col in (_TIME, _DAY))
    deaths = deaths.sort(_TIME.is_not_null(), _DAY, ~pl.col("is_date"), _TIME)
    deaths = deaths.unique("subject_id", keep="last").select(
        "subject_id", death=_TIME, death_day=_DAY, death_is_date="is_date", has_died=True
    )
    ends = _with_nearest(ends, arrivals, "backward", arrived=_TIME)
    ends = _with_nearest(ends.with_columns(after=_TIME + _AN_INSTANT), admissions, "forward", "after", back=_TIME)
    death, back = pl.col("death"), pl.col("back")
    in_stay = (pl.col("death_day") <= _DAY) & (back > death).fill_null(True)
    is_undated = pl.col("has_died") & death.is_null() & back.is_null()
    died = (
        pl.when(death < pl.col("arrived"))
        .then(None)
        .when(_STATUS.is_in([DIED, ALIVE, UNKNOWN]))
        .then(_says_died())
        .when(~is_undated.fill_null(False))
        .then(in_stay.fill_null(False))
    )
    # A discharge at midnight may stand for its date.
    is_sooner = (death < _TIME) | (is_midnight(pl.col("local")) & ~pl.col("death_is_date"))
    time = pl.when(pl.col("died") & in_stay & is_sooner).then(death).otherwise(_TIME)
    return ends.join(deaths, on="subject_id", how="left").with_columns(died=died).with_columns(time=time)


def _with_times_of_death(events: pl.DataFrame, ends: pl.DataFrame) -> pl.DataFrame:
    """A death that is dated only came no later than the discharge that it caused."""
    is_dated_death = (_CODE == "death") & pl.col("is_date")
    fatal = ends.filter("died").group_by("subject_id", "day").agg(left=_TIME.max())
    events = events.join(fatal, on=["subject_id", "day"], how="left")
    return events.with_columns(time=pl.coalesce(pl.when(is_dated_death).then("left"), _TIME))


def _implied_deaths(
    fatal: pl.DataFrame, ends: pl.DataFrame, arrivals: pl.DataFrame, deaths: pl.DataFrame
) -> pl.DataFrame:
    """Returns a `death` at each `fatal` outcome's discharge, or else its time, unless a death record says more."""
    if fatal.is_empty():
        return fatal
    for name, rows in (("left", ends), ("arrived", arrivals)):
        fatal = fatal.join(rows.group_by("subject_id").agg(_TIME.max().alias(name)), on="subject_id", how="left")
    fatal = _with_nearest(fatal.with_columns(_TIME.fill_null(AFTERWARDS)), ends, "forward", end=_TIME)
    left, arrived = pl.col("left"), pl.col("arrived")
    time = (
        pl.when(pl.col("end").is_not_null())
        .then("end")
        .when(_TIME >= AFTERWARDS)
        .then(pl.when((arrived <= left).fill_null(True)).then(left))
        # A table's row has a nominal midnight, and an outcome may be filed under its admission.
        .when(~is_midnight(_TIME), _TIME.ne_missing(arrived))
        .then(_TIME)
    )
    implied = fatal.select("subject_id", implied=time).group_by("subject_id").max().drop_nulls()
    is_later = _TIME.fill_null(AFTERWARDS) >= pl.col("implied")
    is_answer = pl.col("numeric_value").is_not_null() | _STATUS.is_not_null()  # A study may read it as a row's outcome.
    says_more = ~says_unknown() & pl.when(happened()).then(is_answer | (_TIME < AFTERWARDS)).otherwise(is_later)
    implied = implied.join(deaths.join(implied, on="subject_id").filter(says_more), on="subject_id", how="anti")
    return implied.with_columns(time="implied", code=pl.lit("death"), numeric_value=1)


def _unclosed(admissions: pl.DataFrame, ends: pl.DataFrame) -> pl.DataFrame:
    """Returns the last moments of stays that lack a discharge, so that they cannot take the next stay's outcome."""
    stays = admissions.select(_KEYS).unique()
    closed = _with_nearest(ends.select(_KEYS), stays, "backward", admitted=_TIME)
    counts = closed.group_by("subject_id", time="admitted").agg(ends=pl.len())
    stays = stays.join(counts, on=_KEYS, how="left").sort("time")
    following, its_ends = (pl.col(name).shift(-1).over("subject_id") for name in ("time", "ends"))
    # One arrival may be entered twice, and two stays that overlap both end after the second has begun.
    is_open = pl.col("ends").is_null() & (following - _TIME > _A_DAY) & (its_ends.fill_null(0) <= 1)
    return stays.select("subject_id", time=pl.when(is_open).then(following - _AN_INSTANT)).drop_nulls()
