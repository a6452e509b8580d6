"""Events under a study's names and in its units."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from wardfed.data.cohort.tally import Tally
from wardfed.data.columns import Integers, Numbering, by_chunks, pairs, stacked, where
from wardfed.data.events import AFTERWARDS, OLDEST_AGE, as_events, happened
from wardfed.data.parsing import is_censored
from wardfed.data.rules.ids import ID, NOT_ID, OTHER_ID, are_answers, holds_id, without_values
from wardfed.dictionary.lookup import Conversion, built_in
from wardfed.dictionary.telling_names import holds_diagnoses
from wardfed.dictionary.yes_no import other_spellings
from wardfed.study.rules import codes_read
from wardfed.study.schema import Study
from wardfed.tasks.task import Level

_MILESTONES = ("birth", "death", "hospital_admission", "hospital_discharge", "icu_admission", "icu_discharge")
_HOURS_A_YEAR = 24 * 365.25
_EVENTS_PER_SLICE = 4_000_000
_MOST_PAIRS = 2**22  # Up to here, counting every possible pair of code and unit is quicker than sorting.
_AN_HOUR = np.timedelta64(1, "h")
# How events of one code and unit become values of one variable.
_PLAN = np.dtype(
    [("kind", int), ("variable", int), ("lookback", int), ("timeless", float), ("times", float), ("plus", float)]
)


def level_position(levels: Sequence[Level]) -> pl.Expr:
    """Gives the position of an event's value among the levels, or null. Words match in any case and spacing."""
    return _level_position(*levels)


@functools.lru_cache(4096)
def _level_position(*levels: Level) -> pl.Expr:
    places = other_spellings(levels) | {level: at for at, level in enumerate(levels)}
    spelt = pl.select(level_word(pl.lit(pl.Series([str(level) for level in places], dtype=pl.String)))).to_series()
    words = dict(zip(spelt, places.values(), strict=True))
    # Most cells are spelt as the study spells them, and to look them up is far less work than to normalise them.
    text, written = pl.col("text_value"), dict(zip(map(str, places), map(words.__getitem__, spelt), strict=True))
    as_written = _looked_up(text, written)
    by_word = as_written.fill_null(_looked_up(level_word(pl.when(as_written.is_null()).then(text)), words))
    numbers = dict(sorted({float(level): at for level, at in places.items() if isinstance(level, int)}.items()))
    if not numbers:
        return by_word
    # `replace_strict` would do, but it plans a join each time, which takes far longer than one patient's values.
    value, known = pl.col("numeric_value").cast(pl.Float64), pl.lit(pl.Series(list(numbers)))
    nearest = known.search_sorted(value).clip(upper_bound=len(numbers) - 1)
    is_level = (known.gather(nearest) == value) & ~is_censored(text).fill_null(False)  # ">0" is not 0.
    by_number = pl.when(is_level).then(pl.lit(pl.Series(list(numbers.values()))).gather(nearest))
    return by_word.fill_null(by_number)


def _looked_up(text: pl.Expr, places: dict[str, int]) -> pl.Expr:
    at = text.cast(pl.Enum(list(places)), strict=False).to_physical()
    return pl.lit(pl.Series(list(places.values()), dtype=pl.Int64)).gather(at)


def level_word(text: pl.Expr) -> pl.Expr:
    """Normalises a text, so that all spellings that match one level are equal."""
    return text.str.normalize("NFKC").str.to_lowercase().str.replace_all(r"[\s_]", "")


class StudyEvents:
    """The events of some whole patients, looked up by the study's names and with their ids hidden.

    Cohorts, labels and features are made from these alone.

    Only `index_events` has any, as `subject_id`, `time` and `id`, to name the examples by.
    """

    def __init__(self, events: pl.DataFrame, study: Study, tally: Tally) -> None:
        self._study = study
        self._derived: dict[str, pl.DataFrame] = {}
        self._patients = Numbering()
        self._patient = self._patients.of(events["subject_id"])
        self._kind, self._kinds = _kinds_of(events)
        self._keys = {code: _key_of(code) for code, _, _ in self._kinds}
        self._events = self._without_ids(events, tally)
        self.index_events = self._index_events(events["text_value"].alias("id"))
        used_keys = set(map(built_in().key, [*study.codes, "birth", "followed_until"]))
        for code, _, count in self._kinds:
            if self._keys[code] and self._keys[code] not in used_keys:
                tally.unused[code] += count
        found_keys = {*self._keys.values(), *(["age"] if "birth" in self._keys else [])}
        sought = (*study.variables.names, *study.task.include, *codes_read(study.rules))
        tally.present.update(name for name in sought if built_in().key(name) in found_keys)
        self._numbers = study.variables.series | study.variables.static
        self._tally_usable(tally)
        self._tally_unreadable(tally)
        task = study.task
        self._few = {built_in().key(name) for name in (*task.end_events, task.outcome, *_MILESTONES)}
        self._milestones = where(self._events, self._has_key(self._few))  # Set apart in one pass.

    def _index_events(self, ids: pl.Series) -> pl.DataFrame:
        """Returns the index events, without those that say no. A measurement of 0 is no such answer."""
        name = built_in().name_of(self._study.task.index_event)
        own = where(self._events.hstack([ids]), self._has_key({built_in().key(name)}))
        entry = built_in().variables.get(name)
        is_measurement = name in self._study.variables.series or bool(entry and entry.unit)
        return (own if is_measurement else own.filter(happened())).select("subject_id", "time", "id")

    def _without_ids(self, events: pl.DataFrame, tally: Tally) -> pl.DataFrame:
        is_id = np.array([holds_id(code, unit) for code, unit, _ in self._kinds], dtype=np.bool_)
        is_hidden = is_id[self._kind]
        if not is_hidden.any():
            return events
        suspects = where(events, is_hidden)
        is_hidden[is_hidden] = ~(is_answer := are_answers(suspects)).to_numpy()
        hidden, task = suspects.filter(~is_answer), self._study.task
        tally.ids.update(map(built_in().key, hidden["code"].unique()))
        outcomes = [code for code, key in self._keys.items() if key == built_in().key(task.outcome)]
        if len(doubtful := hidden.filter(pl.col("code").is_in(outcomes), pl.col("unit").ne_missing(ID))):
            tally.hidden_negatives += doubtful.select(level_position(task.negative).count()).item()
        return without_values(events, is_hidden)

    def _tally_usable(self, tally: Tally) -> None:
        names = {built_in().key(name): name for name in self._study.variables.names}
        for code, unit, count in self._kinds:
            if name := names.get(self._keys[code]):
                if self._conversion(name, unit):
                    tally.recorded[name] += count
                else:
                    tally.unknown_units[name, unit] += count

    def _tally_unreadable(self, tally: Tally) -> None:
        names = {built_in().key(name): name for name in self._numbers}
        is_unread = (self._events["numeric_value"].is_null() & self._events["text_value"].is_not_null()).to_numpy()
        if not (is_unread.any() and (is_unread := is_unread & self._has_key(set(names))).any()):
            return
        unread = where(self._events, is_unread)
        for code, text, count in unread.group_by("code", pl.col("text_value").str.head(40)).len().iter_rows():
            tally.unreadable[names[self._keys[code]], text] += count

    def _conversion(self, name: str, unit: str | None) -> Conversion | None:
        if unit is None or unit == NOT_ID or name not in self._numbers:
            return Conversion()
        return built_in().conversion(built_in().name_of(name), unit, self._numbers[name].unit)

    def patients(self) -> int:
        """Counts the patients who have any event."""
        return int(np.count_nonzero(np.bincount(self._patient)))

    def patient_ids(self) -> list[str]:
        """Returns the id of each patient who has any event."""
        ids: list[str] = self._events["subject_id"].drop_nulls().unique().to_list()
        return ids

    def has(self, *names: str) -> bool:
        """Says whether any event is of one of these variables."""
        return not set(map(built_in().key, names)).isdisjoint(self._keys.values())

    def derive(self, name: str, times: pl.DataFrame) -> None:
        """Makes each `subject_id` and `time` an event of a named rule, which `named` then returns."""
        self._derived[name] = as_events(times.with_columns(code=pl.lit(name))).select(self._events.columns)

    def named(self, *names: str) -> pl.DataFrame:
        """Returns the events of these variables, at any time and in the units that they came in.

        A rule's name means only what was derived for it, whatever the records hold under that name.
        """
        derived = [self._derived[name] for name in names if name in self._derived]
        return stacked([self._recorded([name for name in names if name not in self._study.rules]), *derived])

    def _recorded(self, names: list[str]) -> pl.DataFrame:
        keys = set(map(built_in().key, names))
        if not keys <= self._few:
            return where(self._events, self._has_key(keys))
        codes = [code for code, key in self._keys.items() if key in keys]
        return where(self._milestones, self._milestones["code"].is_in(codes))

    def coded(self, name: str) -> pl.DataFrame:
        """Returns what a rule on codes sees: for diagnoses, also further columns of them, such as `diag_4` or `dx1`."""
        further = filter(holds_diagnoses, self._keys) if built_in().key(name) == "diagnosis" else []
        return self.named(name, *further)

    def numbers(self, name: str, unit: str) -> pl.DataFrame:
        """Returns a variable's events at any time, with their `value` in `unit`, or null if it cannot be converted.

        Where there is a date of birth, each admission and index event also gives an age.
        """
        own, known = self.named(name), built_in().name_of(name)
        units = own["unit"].filter(own["unit"] != NOT_ID).unique()
        factors = pl.DataFrame(
            [(one, *(built_in().conversion(known, one, unit) or (np.nan, np.nan))) for one in units],
            {"unit": pl.String, "times": pl.Float64, "plus": pl.Float64},
            orient="row",
        )
        value = pl.col("numeric_value").cast(pl.Float64) * pl.col("times").fill_null(1) + pl.col("plus").fill_null(0)
        own = own.join(factors, on="unit", how="left").select("subject_id", "time", "text_value", value=value)
        if known == "age" and (years := built_in().conversion(known, built_in().variables[known].unit, unit)):
            arrivals = self.named("hospital_admission", "icu_admission", self._study.task.index_event)
            ages = arrivals.join(self._births(), on="subject_id").filter(pl.col("time") < AFTERWARDS)
            ages = ages.select("subject_id", "time", value=_age_at("time").cast(pl.Float64) * years.times)
            own = pl.concat([own, ages], how="diagonal")
        return own.with_columns(pl.col("value").fill_nan(None))

    def latest_times(self) -> pl.DataFrame:
        """Returns the time of each patient's `latest` record, of any kind that a study could read."""
        readable = where(self._events[["subject_id", "time"]], ~self._has_key({""}))
        return readable.filter(pl.col("time") < AFTERWARDS).group_by("subject_id").agg(latest=pl.col("time").max())

    def _has_key(self, keys: set[str]) -> NDArray[np.bool_]:
        return np.array([self._keys[code] in keys for code, _, _ in self._kinds], dtype=np.bool_)[self._kind]

    def in_slices(self, windows: pl.DataFrame) -> list[pl.DataFrame]:
        """Cuts the windows into at least one run of rows, to bound the memory that `in_windows` needs.

        A patient's windows may overlap, and so hold each event many times.
        """
        if self._study.task.examples != "each" or windows.is_empty():
            return [windows]
        sizes = np.bincount(self._patient)[self._patients.of(windows["subject_id"])]
        slices = pl.Series("slice", sizes.cumsum() // _EVENTS_PER_SLICE)
        return windows.hstack([slices]).partition_by("slice", include_key=False)

    def in_windows(self, windows: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
        """Returns the values of the named variables within each window, in the study's units.

        This is the only way from events to features, so nothing after a window gets to one.

        `variable` is a position in `names`, and `hour` counts from the index event.
        """
        plans, patients = self._plans(names), self._patients.of(windows["subject_id"])
        found = by_chunks(functools.partial(self._placed, plans, windows.rechunk(), patients), len(self._events))
        if self.has("birth"):
            found += [self._ages(windows, at) for at, name in enumerate(names) if built_in().key(name) == "age"]
        return stacked(found)

    def _placed(self, plans: NDArray[np.void], windows: pl.DataFrame, patients: Integers, rows: slice) -> pl.DataFrame:
        event, plan = pairs(self._kind[rows], plans["kind"])
        at, window = pairs(self._patient[rows][event], patients)
        event, plan = event[at], plan[at]
        hour = (self._events["time"][rows].to_numpy()[event] - windows["start"].to_numpy()[window]) / _AN_HOUR
        untimed = np.isnan(hour)
        hour[untimed] = plans["timeless"][plan[untimed]]
        is_inside = (hour <= self._study.task.window_hours) & (hour >= (-plans["lookback"])[plan])
        event, plan = event[is_inside], plan[is_inside]
        with np.errstate(over="ignore", invalid="ignore"):
            value = self._events["numeric_value"][rows].to_numpy()[event] * plans["times"][plan] + plans["plus"][plan]
            value = value.astype(np.float32)
        return pl.DataFrame(
            [
                pl.Series("window", windows["window"].to_numpy()[window[is_inside]]),
                pl.Series("variable", plans["variable"][plan]),
                pl.Series("hour", hour[is_inside]),
                pl.Series("numeric_value", value, nan_to_null=True),
                self._events["text_value"][rows].gather(event),
            ]
        )

    def _plans(self, names: Sequence[str]) -> NDArray[np.void]:
        """Works out how each code and unit becomes a variable's values.

        `timeless` is the hour of a value that has no time. NaN is in no window.
        """
        variables, usual = self._study.variables, self._study.task.lookback_hours
        lookbacks, timed = variables.lookbacks, {*variables.texts, *variables.series}
        by_key = defaultdict(list)
        for variable, name in enumerate(names):
            by_key[built_in().key(name)].append((variable, name))
        plans = [
            (kind, variable, lookbacks.get(name, usual), np.nan if name in timed else 0, *conversion)
            for kind, (code, unit, _) in enumerate(self._kinds)
            for variable, name in by_key[self._keys[code]]
            if (conversion := self._conversion(name, unit))
        ]
        return np.array(plans, dtype=_PLAN)

    def _ages(self, windows: pl.DataFrame, variable: int) -> pl.DataFrame:
        return windows.join(self._births(), on="subject_id").select(
            "window",
            variable=pl.lit(variable, pl.Int64),
            hour=0.0,
            numeric_value=_age_at("start"),
            text_value=pl.lit(None, pl.String),
        )

    def _births(self) -> pl.DataFrame:
        return self.named("birth").group_by("subject_id").agg(birth=pl.col("time").min()).drop_nulls()


def _age_at(time: str) -> pl.Expr:
    return (_hours("birth", time) * (1 / _HOURS_A_YEAR)).clip(upper_bound=OLDEST_AGE).cast(pl.Float32)


def _key_of(code: str) -> str:
    """Returns the dictionary's key for a code. For a patient's other ids it is empty, which no study's name matches."""
    key = built_in().key(code)
    return "" if key == built_in().key(OTHER_ID) else key


def _kinds_of(events: pl.DataFrame) -> tuple[Integers, list[tuple[Any, Any, int]]]:
    """Returns each event's position among the distinct pairs of code and unit, and those pairs with their counts."""
    numbering = Numbering()
    code, unit = numbering.of(events["code"]), numbering.of(events["unit"])
    texts = numbering.texts()
    pair = code * len(texts) + unit
    if len(texts) ** 2 > _MOST_PAIRS:
        distinct, kind = np.unique(pair, return_inverse=True)
    else:
        occurs = np.bincount(pair) > 0
        distinct, kind = np.flatnonzero(occurs), (np.cumsum(occurs) - 1)[pair]
    found = zip(distinct.tolist(), np.bincount(kind).tolist(), strict=True)
    return kind, [(texts[one // len(texts)], texts[one % len(texts)], count) for one, count in found]


def _hours(start: str, end: str) -> pl.Expr:
    """Gives the hours between two columns.

    It multiplies, since polars divides in one way for a single row and in another for several.
    """
    return (pl.col(end) - pl.col(start)).dt.total_microseconds() * (1 / 3.6e9)
