"""A study's named rules, put to work as its index event, its rules of inclusion and its outcome."""

from collections import defaultdict
from collections.abc import Callable
from datetime import timedelta

import polars as pl

from wardfed.data.cohort.comparisons import is_usable
from wardfed.data.cohort.study_events import StudyEvents
from wardfed.data.cohort.tally import Tally
from wardfed.data.cohort.verdicts import DAWN, INSTANT, Verdicts
from wardfed.data.events import AFTERWARDS
from wardfed.study.rules import First, OnNumbers, needs_window, reached
from wardfed.study.schema import Study

_START, _TIME = pl.col("start"), pl.col("time")


class RuleBook:
    """Applies a study's rules to some whole patients. Making it derives the events that begin and end follow-up."""

    def __init__(self, events: StudyEvents, study: Study) -> None:
        self._events, self._study, task = events, study, study.task
        self._by_patient = Verdicts(events, study)
        self._met_by: defaultdict[str, set[str]] = defaultdict(set)
        # The index event is first, since a rule on age takes the age there.
        for name in dict.fromkeys([task.index_event, *task.end_events, *task.competing_events]):
            if name in study.rules:
                events.derive(name, self._by_patient.met(name))

    def with_answers(self, windows: pl.DataFrame, name: str) -> pl.DataFrame:
        """Adds `answer`: whether the rule that `task.include` names is met in the window, or null if that is unknown.

        An hourly task decides at its first hour.
        """
        task = self._study.task
        own = task.include[name].lookback_hours
        periods = windows.with_columns(
            since=_START - timedelta(hours=task.lookback_hours if own is None else own),
            until=_START + timedelta(hours=0 if task.is_hourly else task.window_hours),
        )

        def answered(verdicts: Verdicts, some: pl.DataFrame) -> pl.DataFrame:
            is_met = verdicts.is_met(name, some)
            is_known = is_met | verdicts.is_decided(name, some, needs_times=False)
            return some.with_columns(answer=pl.when(is_known).then(is_met))

        return self._applied(answered, periods, name).drop("since", "until")

    def with_outcomes(self, examples: pl.DataFrame) -> pl.DataFrame:
        """Adds when the outcome's rule was first met, as `found`. `examples` have `after`, `due` and `horizon`.

        It also adds `is_decided`, whether the records from `due` to `horizon` suffice to call the rule unmet, and
        `is_unknown`, whether it may have been met then by something that has no date. Where a negative needs a
        measurement, `last_measured` is when follow-up ends.
        """
        task = self._study.task
        name = task.outcome
        # Whoever has had their first cannot have it again.
        after = pl.lit(DAWN) if isinstance(self._study.rules[name], First) else pl.col("after")
        periods = examples.with_columns(since="due", until="horizon", earliest_found=after)

        def with_found(verdicts: Verdicts, some: pl.DataFrame) -> pl.DataFrame:
            is_decided = verdicts.is_decided(name, some, needs_times=True)
            if task.negative_needs == "measurement":
                is_decided &= verdicts.has_any(measured := verdicts.measured(name), some)
                lasts = measured.group_by(verdicts.key).agg(last_measured=_TIME.max())
                some = some.join(lasts, on=verdicts.key, how="left", maintain_order="left")
            some = some.with_columns(is_decided=is_decided, is_unknown=verdicts.has_undated(name, some[verdicts.key]))
            met = verdicts.met(name).select(verdicts.key, found=_TIME.fill_null(AFTERWARDS))
            return some.sort("earliest_found").join_asof(
                met.sort("found"),
                left_on="earliest_found",
                right_on="found",
                by=verdicts.key,
                strategy="forward",
                check_sortedness=False,
            )

        examples = self._applied(with_found, periods, name).drop("since", "until", "earliest_found")
        is_unknown = pl.col("is_unknown") & ~(pl.col("found") <= pl.col("horizon")).fill_null(False)
        return examples.with_columns(is_unknown, found=pl.when(is_unknown).then(AFTERWARDS).otherwise("found"))

    @property
    def outcome_delay(self) -> timedelta:
        """How long after the window and gap an outcome can first count.

        A value at the window's very end is still a feature. Only without a horizon is that moment itself the outcome's.
        """
        task = self._study.task
        return INSTANT if task.outcome in self._study.rules and task.horizon_hours else timedelta()

    def count_in(self, tally: Tally) -> None:
        """Counts the patients who met each rule that was applied, and the values that it could not use."""
        self._note(self._by_patient)
        for name, patients in self._met_by.items():
            tally.rules_met[name] += len(patients)
            if isinstance(rule := self._study.rules[name], OnNumbers):
                values = self._events.numbers(rule.of, rule.unit)
                tally.rule_values[name] += len(values)
                tally.unusable_rule_values[name] += len(values.filter(~is_usable(rule)))
        if (outcome := self._study.task.outcome) in self._study.rules:
            tally.outcomes = (tally.outcomes or 0) + len(self._met_by[outcome])

    def _applied(
        self, work: Callable[[Verdicts, pl.DataFrame], pl.DataFrame], rows: pl.DataFrame, name: str
    ) -> pl.DataFrame:
        """Calls `work` with the verdicts that suit the rule. Those by window are made in slices, to bound memory."""
        if not needs_window(self._study.rules, name):
            return work(self._by_patient, rows)
        results = []
        for some in self._events.in_slices(rows):
            verdicts = Verdicts(self._events, self._study, some.unique("window"))
            results.append(work(verdicts, some))
            self._note(verdicts)
        return pl.concat(results)

    def _note(self, verdicts: Verdicts) -> None:
        for name in reached(self._study.rules, *verdicts.found):
            self._met_by[name].update(verdicts.met(name)["subject_id"].unique())
