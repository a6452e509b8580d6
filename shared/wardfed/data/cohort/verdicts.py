"""When a study's named rules are met. A verdict rests only on one patient's records, up to its own time."""

import functools
import operator
from datetime import datetime, timedelta

import polars as pl

from wardfed.data.cohort.codes import listed_codes
from wardfed.data.cohort.comparisons import is_usable, meets_change, meets_threshold
from wardfed.data.cohort.study_events import StudyEvents, level_position
from wardfed.data.events import AFTERWARDS, YES_WORDS, happened, says_unknown
from wardfed.data.rules.vague_dates import earliest_time
from wardfed.dictionary.lookup import built_in
from wardfed.dictionary.yes_no import other_spellings
from wardfed.study import rules
from wardfed.study.schema import Study
from wardfed.tasks.task import Levels

DAWN = datetime(1, 1, 1)  # Before any record.
INSTANT = timedelta(microseconds=1)

_TIME, _IS_MET, _VALUE, _TEXT = pl.col("time"), pl.col("is_met"), pl.col("value"), pl.col("text_value")
_SINCE = pl.col("since")


class Verdicts:
    """The verdicts of a study's rules on some patients or, with `windows`, in each of those windows.

    A verdict has a `time` and `is_met`, which is null where a record leaves that open. One without a time always holds.
    A period has `since` and `until`, both included, and says whose it is in the column that `key` names.
    """

    def __init__(self, events: StudyEvents, study: Study, windows: pl.DataFrame | None = None) -> None:
        self._events, self._study, self._windows = events, study, windows
        self.key = "subject_id" if windows is None else "window"
        self._keys = list(dict.fromkeys([self.key, "subject_id"]))
        self.found: dict[str, pl.DataFrame] = {}  # By rule, as far as they have been asked for.

    def of(self, name: str) -> pl.DataFrame:
        """Returns a rule's verdicts. One that is made of other rules has them only where it is met."""
        if name not in self.found:
            self.found[name] = self._judge(self._study.rules[name]).select(*self._keys, _TIME, _IS_MET).unique()
        return self.found[name]

    def met(self, name: str) -> pl.DataFrame:
        """Returns the verdicts that say yes, which are the rule's events."""
        return self.of(name).filter(_IS_MET)

    def is_met(self, name: str, periods: pl.DataFrame) -> pl.Series:
        """Says for each period whether the rule is met in it."""
        return self.has_any(self.met(name), periods)

    def measured(self, name: str) -> pl.DataFrame:
        """Returns the verdicts on the timed values by which a rule can be met."""
        return pl.concat(self.of(one) for one in rules.measurements(self._study.rules, name)).drop_nulls()

    def is_decided(self, name: str, periods: pl.DataFrame, *, needs_times: bool) -> pl.Series:
        """Says for each period whether its records suffice to call the rule unmet, if they do not meet it.

        With `needs_times`, a value without a time settles nothing, unless it is one of several that must all hold.
        """

        @functools.cache
        def decided(name: str, needs_times: bool) -> pl.Series:
            rule = self._study.rules[name]
            if isinstance(rule, rules.OnValues):
                return self.has_any(self.of(name).drop_nulls(["is_met", *["time"] * needs_times]), periods)
            if isinstance(rule, rules.OnEvents):
                return ~self.has_any(self.of(name).filter(_IS_MET.is_null()), periods)
            is_all = isinstance(rule, rules.AllOf)
            parts = {part: decided(part, needs_times and not is_all) for part in rule.subjects}
            result: pl.Series = functools.reduce(operator.and_, parts.values())
            if isinstance(rule, rules.AllOf):  # One part that surely fails is enough.
                longer = periods.with_columns(_SINCE - timedelta(hours=rule.within_hours))
                for part, is_decided in parts.items():
                    result |= is_decided & ~self.is_met(part, longer)
            return result

        return decided(name, needs_times)

    def has_undated(self, name: str, keys: pl.Series) -> pl.Series:
        """Says for each patient or window whether something that could meet the rule came at an unknown time."""
        parts = rules.reached(self._study.rules, name, with_history=False)
        undated = pl.concat(self.of(part) for part in parts).filter(_TIME == AFTERWARDS, _IS_MET.fill_null(True))
        return keys.is_in(undated[self.key].implode())

    def has_any(self, verdicts: pl.DataFrame, periods: pl.DataFrame) -> pl.Series:
        """Says for each period whether one of the verdicts is in it."""
        asked = periods.select(self.key, "since", "until").with_row_index().sort("until")
        timed = verdicts.select(self.key, "time").drop_nulls().sort("time")
        latest = asked.join_asof(timed, left_on="until", right_on="time", by=self.key, check_sortedness=False)
        always = pl.col(self.key).is_in(verdicts.filter(_TIME.is_null())[self.key].implode())
        return latest.sort("index").select((_TIME >= _SINCE).fill_null(False) | always).to_series()

    def _judge(self, rule: rules.Condition) -> pl.DataFrame:
        match rule:
            case rules.Change():
                return self._with_baselines(rule).with_columns(is_met=meets_change(rule))
            case rules.OnEvents():
                return self._in_each_window(self._test(rule))
            case rules.AnyOf():
                return pl.concat(map(self.met, rule.of))
            case rules.AllOf():
                times = pl.concat(map(self.met, rule.of)).unique()
                for part in rule.of:
                    times = times.filter(self.is_met(part, _before(times, rule.within_hours)))
                return times
            case rules.First():
                return self.met(rule.of).sort("time").unique(self.key, keep="first")
            case rules.History():
                times = self.met(rule.of)
                periods = _before(times, rule.within_hours).with_columns(pl.col("until") - INSTANT)
                return times.filter(self.is_met(rule.earlier, periods) == bool(rule.after))
        raise NotImplementedError(rule.kind)

    def _test(self, rule: rules.OnEvents) -> pl.DataFrame:
        """Tests each event on its own."""
        match rule:
            case rules.Threshold():
                return self._usable(rule).with_columns(is_met=meets_threshold(rule))
            case rules.Codes():
                listed = listed_codes(self._events, rule.of, rule.begins_with, self._study.task.index_event)
                return listed.with_columns(is_met=True)
            case rules.Level():
                is_listed = _is_one_of(rule.one_of)
                has_value = (_TEXT.is_not_null() | pl.col("numeric_value").is_not_null()) & ~says_unknown()
                return self._events.named(rule.of).filter(is_listed | has_value).with_columns(is_met=is_listed)
        own = self._events.named(rule.of).filter(happened()).with_columns(earliest=earliest_time())
        is_doubtful = says_unknown()
        if not (self._study.is_code_set(rule.of) or built_in().name_of(rule.of) == "hospital_discharge"):
            is_word = _TEXT.is_not_null() & pl.col("numeric_value").is_null() & pl.col("earliest").is_null()
            is_doubtful = is_word & ~_TEXT.str.to_lowercase().is_in(YES_WORDS)  # "Negative" may well be a no.
        own = own.with_columns(is_met=pl.when(~is_doubtful).then(True))
        # What is known only to its month or year may have happened from the start of that.
        vague = own.drop_nulls("earliest").with_columns(time="earliest", is_met=pl.lit(None, pl.Boolean))
        return pl.concat([own, vague])

    def _usable(self, rule: rules.OnNumbers) -> pl.DataFrame:
        values = self._events.numbers(rule.of, rule.unit).filter(is_usable(rule))
        is_series = built_in().key(rule.of) in map(built_in().key, self._study.variables.series)
        return values.drop_nulls("time") if is_series else values

    def _with_baselines(self, rule: rules.Change) -> pl.DataFrame:
        """Returns the values that have a baseline, with it."""
        values = self._usable(rule).drop_nulls("time").select("subject_id", _TIME, _VALUE)
        if rule.within_hours:
            extreme = _VALUE.rolling_min_by if rule.baseline == "lowest" else _VALUE.rolling_max_by
            baseline = extreme("time", timedelta(hours=rule.within_hours), closed="left").over("subject_id")
            values = values.sort("subject_id", "time").with_columns(baseline=baseline)
            return self._in_each_window(values.drop_nulls("baseline"))
        task, start = self._study.task, pl.col("start")
        values = self._in_each_window(values).filter(start - timedelta(hours=task.lookback_hours) <= _TIME)
        inside = values.filter(start + timedelta(hours=task.window_hours) >= _TIME)
        firsts = inside.sort("time", "value").unique("window", keep="first")
        return values.join(firsts.select("window", baseline=_VALUE), on="window")

    def _in_each_window(self, rows: pl.DataFrame) -> pl.DataFrame:
        if self._windows is None:
            return rows
        rows = rows.select("subject_id", pl.col("^(time|value|baseline|is_met)$"))
        return rows.join(self._windows.select("window", "subject_id", "start"), on="subject_id")


def _is_one_of(levels: Levels) -> pl.Expr:
    """Says whether a value is one of the levels. A lone yes or no gets its opposite, so that any spelling matches."""
    paired = ([*levels, opposite] for opposite in ("no", "yes", 0, 1))
    known = levels if other_spellings(levels) else next(filter(other_spellings, paired), levels)
    return (level_position(known) < len(levels)).fill_null(False)


def _before(times: pl.DataFrame, hours: int | None) -> pl.DataFrame:
    """Adds the period that ends at each time, and is so many hours long or else has no beginning."""
    until = _TIME.fill_null(DAWN)
    return times.with_columns(until=until, since=pl.lit(DAWN) if hours is None else until - timedelta(hours=hours))
