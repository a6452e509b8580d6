"""One rule for dates and time zones, in every format.

What is dated only is known at the end of its day. What begins something, such as an admission, counts from the start
of its day, so that no window closes later than it truly did.

`Clock.read` gives times in UTC, or as written where no zone is known. When a day ended, and whether a midnight stands
for a date, can depend on the patient's other rows. So both are marked, by their microseconds, until `Clock.placed`.
"""

from datetime import datetime, timedelta
from functools import cached_property

import polars as pl

from wardfed.data import parsing
from wardfed.data.columns import where
from wardfed.data.events import AFTERWARDS, DAY_MICROSECONDS, as_events, is_midnight
from wardfed.data.mapping import Mapping

BEGINNINGS = ["birth", "hospital_admission", "icu_admission", "visit"]
# Registers keep these as dates, which exports then write as a midnight.
_USUALLY_DATED = ("birth", "death")

_HOW = 'in the mapping file, as in time_zone = "Europe/Berlin"'
_FEW_ROWS = 64
_FIRST_MARK, _LAST_MARK = 1, DAY_MICROSECONDS - 1  # In microseconds since midnight, on the patient's own calendar.
_DOUBT_MARK = 2  # In microseconds since the full second.
_OF_STAYS = [*BEGINNINGS, "hospital_discharge", "icu_discharge", "icu_type", "diagnosis", "death", "death_in_hospital"]
_TIME, _OFFSET = pl.col("time"), pl.col("offset")
_NO_OFFSET = pl.duration(time_unit="us")


def is_date(time: pl.Expr) -> pl.Expr:
    """Marks the times from `Clock.read` that stand for a date alone."""
    since_midnight = time.to_physical() % DAY_MICROSECONDS
    return (since_midnight == _FIRST_MARK) | (since_midnight == _LAST_MARK)


def may_be_date(time: pl.Expr) -> pl.Expr:
    """Marks the midnights from `Clock.read` that may stand for a date, until `Clock.resolved` decides."""
    return time.to_physical() % 10**6 == _DOUBT_MARK


def start_of_day(time: pl.Expr) -> pl.Expr:
    """Moves a date to the start of its day, for something that began then. A time of day stays as it is."""
    is_last = time.to_physical() % DAY_MICROSECONDS == _LAST_MARK
    shift = pl.when(is_last).then(_LAST_MARK - _FIRST_MARK).when(may_be_date(time)).then(_DOUBT_MARK).otherwise(0)
    return time - shift.cast(pl.Duration("us"))


class Clock:
    """Reads all the times of one source."""

    def __init__(self, mapping: Mapping) -> None:
        self._mapping, self._zone = mapping, mapping.time_zone
        self._examples: dict[bool, str] = {}  # Of a time with an offset, and of one without.
        self._has_doubts = False  # It follows from the format, and never from the cells.
        self._has_dates = False  # Other than births.
        self._offsets: list[pl.DataFrame] = []  # Patients' times that state one.

    def read(
        self,
        cells: pl.Series,
        patients: pl.Series,
        codes: pl.Series | None = None,
        *,
        midnight_is_date: pl.Series | bool = False,
        midnight_may_be_date: bool = False,
    ) -> pl.Series:
        """Parses cells as times, with dates marked, and null where a cell is no time. Read each cell only once.

        `codes` says what each row is of, if the rows may hold births or deaths. `midnight_is_date` is for rows that
        are mostly dated only, and `midnight_may_be_date` for a format that writes dates as midnights among true times.
        """
        local, dated, offset, names_utc = parsing.written_times(cells, self._mapping)
        self._has_doubts |= midnight_may_be_date
        if not local.count():
            return local
        dated = self._dates(local, dated, codes, midnight_is_date)
        is_timed = local.is_not_null() if dated is None else local.is_not_null() & ~dated
        time = local
        if self._zone:
            by_zone = pl.select(self._zone_offset(pl.lit(local))).to_series()
            time = local - (by_zone if offset is None else offset.fill_null(by_zone))
        elif offset is None or names_utc is None:
            self._note(False, cells, is_timed)
        else:
            self._note(False, cells, is_timed & offset.is_null())
            self._note(True, cells, is_timed & offset.is_not_null())
            time = local - offset.fill_null(timedelta())
            ids = patients if patients.dtype == pl.String else parsing.identifiers(patients)
            stated = where(pl.DataFrame({"subject_id": ids, "time": time, "offset": offset}), is_timed & ~names_utc)
            self._offsets.append(_monthly(stated) if len(stated) > _FEW_ROWS else stated)
        if midnight_may_be_date:
            is_doubtful = is_midnight(pl.lit(local))
            if self._zone and offset is not None:
                is_doubtful |= is_midnight(self._on_the_wall(pl.lit(time)))
            time += pl.select((is_doubtful * _DOUBT_MARK).cast(pl.Duration("us"))).to_series()
        if dated is None:
            return time
        return (local.dt.truncate("1d") + timedelta(microseconds=_LAST_MARK)).zip_with(dated, time)

    def note_dates(self, events: pl.DataFrame) -> None:
        """Notes whether a batch has dates without a time, other than births, for `problems`."""
        if not self._zone and not self._has_dates:
            self._has_dates = events.select((is_date(_TIME) & (pl.col("code") != "birth")).any()).item()

    def problems(self) -> list[str]:
        """Returns a problem if days had to end at midnight UTC, for want of a time zone."""
        is_local_known = any((some["offset"].to_physical() != 0).any() for some in self._offsets)
        if is_local_known or not (self._has_dates and True in self._examples):
            return []
        return [
            "The records have times in UTC, and dates without a time, whose days were taken to end at midnight UTC. "
            f"Say where the hospital is, {_HOW}."
        ]

    def errors(self) -> list[str]:
        """Returns an error if times with and without an offset were mixed, and the mapping has no time zone."""
        if len(self._examples) < 2:
            return []
        return [
            f"The records mix times that have an offset, such as {self._examples[True]!r:.50}, with local times, such "
            f"as {self._examples[False]!r:.50}. Say where the local times were taken, {_HOW}."
        ]

    def follow_up(self, events: pl.DataFrame) -> list[pl.DataFrame]:
        """Returns an event for each patient on the mapping's `followed_until`, up to which outcomes are recorded."""
        if not (day := self._mapping.followed_until):
            return []
        patients = events.select(pl.col("subject_id").unique())
        return [
            as_events(
                patients.with_columns(code=pl.lit("followed_until"), time=datetime.combine(day, datetime.max.time()))
            )
        ]

    def resolved(self, events: pl.DataFrame) -> pl.DataFrame:
        """Decides, in whole patients' events, whether each midnight that `may_be_date` is a date or a true time.

        It is a date if none of the patient's stays, or none of their values, has a time of day. So it is if they have
        several values of its variable, and all are at midnight.
        """
        if not self._has_doubts or not (is_doubtful := events.select(may_be_date(_TIME)).to_series()).any():
            return events
        rows = events.with_columns(is_of_stay=pl.col("code").is_in(_OF_STAYS))
        has_clock = ~(may_be_date(_TIME) | is_date(_TIME) | is_midnight(_TIME))
        is_evidence = pl.col("is_of_stay") | pl.col("numeric_value").is_not_null()
        keys = ["subject_id", "is_of_stay", "code"]
        timed = rows.lazy().filter(has_clock, is_evidence).select(keys).unique().collect()
        doubtful = rows.filter(is_doubtful).with_columns(times=_TIME.n_unique().over(keys))
        for name, own in (("kind", keys[:2]), ("variable", keys)):
            known = timed.select(*own, pl.lit(True).alias(name)).unique()
            doubtful = doubtful.join(known, on=own, how="left", maintain_order="left")
        is_series = ~pl.col("is_of_stay") & pl.col("numeric_value").is_not_null() & (pl.col("times") > 1)
        is_dated = pl.col("kind").is_null() | (is_series & pl.col("variable").is_null())
        # The midnight is the local one or that of UTC, and half a day later it is the same date by both.
        day = (_TIME + self._offsets_at(doubtful) + timedelta(hours=12)).dt.truncate("1d")
        time = pl.when(is_dated).then(day + timedelta(microseconds=_LAST_MARK)).otherwise(_TIME.dt.truncate("1s"))
        times = events["time"].clone().scatter(is_doubtful.arg_true(), doubtful.select(time).to_series())
        return events.with_columns(time=times)

    def placed(self, events: pl.DataFrame) -> pl.DataFrame:
        """Puts whole patients' `resolved` events on one clock for each patient, which has no summer time.

        It is the local one of their admissions, in winter if they have any then.
        """
        if not self._zone and not any(map(len, self._offsets)):
            since_midnight = events["time"].to_physical() % DAY_MICROSECONDS
            has_dates = (since_midnight == _FIRST_MARK).any() or since_midnight.max() == _LAST_MARK
            return events.with_columns(time=_unmarked(_TIME)) if has_dates else events
        is_stay = pl.col("code").is_in(BEGINNINGS[1:])
        is_asked = events.select((is_date(_TIME) | is_stay).fill_null(False)).to_series()
        offsets = self._offsets_at(events.filter(is_asked))
        rows = events.with_columns(offset=offsets.clear(len(events)).scatter(is_asked.arg_true(), offsets))
        own = _OFFSET.filter(is_stay).min().over("subject_id").fill_null(_NO_OFFSET)
        utc = pl.when(is_date(_TIME)).then(_unmarked(_TIME) - _OFFSET).otherwise(_TIME)
        time = pl.when(_TIME < AFTERWARDS).then(utc + own).otherwise(_unmarked(_TIME))
        return rows.with_columns(time=time).drop("offset")

    def local_times(self, events: pl.DataFrame) -> pl.Series:
        """Returns what the clock on the wall showed, for events that are not yet `placed`."""
        time = pl.when(is_date(_TIME)).then(_unmarked(_TIME)).otherwise(_TIME + self._offsets_at(events))
        return events.select(time).to_series()

    def _dates(
        self, local: pl.Series, dated: pl.Series | None, codes: pl.Series | None, midnight_is_date: pl.Series | bool
    ) -> pl.Series | None:
        is_asked = codes is not None or midnight_is_date is not False
        if is_asked and (at_midnight := is_midnight(local)).any():
            is_meant = at_midnight & midnight_is_date
            if codes is not None:
                codes, name_of = codes.cast(pl.String), self._mapping.dictionary.name_of
                usual = [
                    one for one in codes.filter(at_midnight).drop_nulls().unique() if name_of(one) in _USUALLY_DATED
                ]
                is_meant |= at_midnight & codes.is_in(usual)
            dated = is_meant if dated is None else dated | is_meant
        return dated.fill_null(False) if dated is not None and dated.any() else None

    def _note(self, has_offset: bool, cells: pl.Series, is_such: pl.Series) -> None:
        if has_offset not in self._examples and is_such.any():
            self._examples[has_offset] = str(cells[is_such.arg_true()[0]])

    def _on_the_wall(self, utc: pl.Expr) -> pl.Expr:
        return utc.dt.replace_time_zone("UTC").dt.convert_time_zone(self._zone or "UTC").dt.replace_time_zone(None)

    def _zone_offset(self, local: pl.Expr) -> pl.Expr:
        """Gives the zone's offset at a local time.

        An hour that the clocks repeat is the later one, so that nothing counts too early.
        """

        def offset(time: pl.Expr) -> pl.Expr:
            zoned = time.dt.replace_time_zone(self._zone, ambiguous="latest", non_existent="null")
            return time - zoned.dt.convert_time_zone("UTC").dt.replace_time_zone(None)

        return pl.coalesce(offset(local), offset(local - timedelta(days=1)))  # For an hour that the clocks skip.

    def _offsets_at(self, events: pl.DataFrame) -> pl.Series:
        """Returns each event's offset, by the mapping's zone or else by the patient's nearest time that states one."""
        if self._zone:
            offset = pl.when(is_date(_TIME)).then(self._zone_offset(_TIME)).otherwise(self._on_the_wall(_TIME) - _TIME)
            return events.select(offset).to_series()
        if not self._offsets:
            return pl.repeat(timedelta(), len(events), dtype=pl.Duration("us"), eager=True)
        asked = events.select("subject_id", _TIME.fill_null(AFTERWARDS)).with_row_index().sort("time")
        found = asked.join_asof(self._stated, on="time", by="subject_id", strategy="nearest", check_sortedness=False)
        return found.sort("index")["offset"].fill_null(timedelta())

    @cached_property
    def _stated(self) -> pl.DataFrame:
        """The stated offsets, once all is read. Which times are left must not depend on where batches ended."""
        stated = pl.concat(self._offsets)
        return _monthly(stated.with_columns(parsing.identifiers(stated["subject_id"]))).sort("time", "offset")


def _monthly(stated: pl.DataFrame) -> pl.DataFrame:
    """Returns the first and last time of each patient, offset and month."""
    ends = stated.group_by("subject_id", "offset", month=_TIME.dt.truncate("1mo")).agg(
        first=_TIME.min(), last=_TIME.max()
    )
    return pl.concat(ends.select("subject_id", time=end, offset="offset") for end in ("first", "last"))


def _unmarked(time: pl.Expr) -> pl.Expr:
    return pl.when(is_date(time)).then(time.dt.truncate("1s")).otherwise(time)
