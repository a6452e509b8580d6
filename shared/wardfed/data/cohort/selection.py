"""Who is in a study, from when, and with what outcome."""

from datetime import timedelta

import numpy as np
import polars as pl

from wardfed.data.cohort.chronology import impossible_orders
from wardfed.data.cohort.exclusions import Exclusions
from wardfed.data.cohort.follow_up import NO_FOLLOW_UP, NO_TIME, with_times
from wardfed.data.cohort.inclusion import eligible_windows
from wardfed.data.cohort.labels import label_problems, occurrences, with_labels, with_next
from wardfed.data.cohort.rule_book import RuleBook
from wardfed.data.cohort.study_events import StudyEvents
from wardfed.data.cohort.tally import Tally
from wardfed.data.columns import changes, where
from wardfed.data.events import AFTERWARDS, happened, nulls
from wardfed.study.schema import Study
from wardfed.tasks.task import Rule, Task

NO_INDEX_EVENT = "the patient has no index event"
IMPOSSIBLE_ORDER = "the patient's events are in an impossible order"
TOO_MANY = "the patient has more than task.most_examples"
NOT_FIRST = "not the patient's first index event"

_TIME, _START = pl.col("time"), pl.col("start")


def reasons_to_leave_out(study: Study) -> list[str]:
    """Returns every reason for which a whole patient can be outside the cohort, in the order of the selection."""
    reasons = [NO_INDEX_EVENT, IMPOSSIBLE_ORDER]
    for name, rule in study.task.include.items():
        reasons += _against_named(name, rule) if name in study.rules else [_against_variable(name)]
    return reasons + label_problems(study) + [NO_TIME, NO_FOLLOW_UP] * bool(study.task.follow_up)


def select_cohort(
    events: StudyEvents, study: Study, tally: Tally, *, labelled: bool, at_present: bool = False
) -> pl.DataFrame:
    """Returns one row per example, in order: `subject_id`, `id`, `window`, `start`, `earlier`, `hour` and `label`.

    With `labelled`, examples without a usable label are left out, except hours within a labelled stay.
    `at_present` is for a patient still in care: of `each` index event only the latest counts, and hours run on to the
    one that sees the last event. The caller may then give the index event, even if it is a rule.
    """
    task, rules = study.task, RuleBook(events, study)
    starts, index_event = events.index_events, None if task.index_event in study.rules else task.index_event
    if not index_event:
        given = starts if at_present else starts.clear()
        met = events.named(task.index_event).select("subject_id", "time", id="text_value").filter(_TIME < AFTERWARDS)
        starts = pl.concat([given, met.join(given, on="subject_id", how="anti")])
    excluded = Exclusions(tally, dict.fromkeys(events.patient_ids(), NO_INDEX_EVENT) if study.counts_left_out else {})
    windows = _windows(starts, events, task, excluded, labelled)
    if at_present and task.examples == "each":
        windows = windows.filter(pl.col("subject_id").is_last_distinct())
    if labelled:
        tally.outcomes = (tally.outcomes or 0) + occurrences(events, study)
        for order, patients in impossible_orders(events, index_event).items():
            tally.impossible_orders[order] += len(patients)
            windows = excluded.without(windows, pl.col("subject_id").is_in(patients.implode()), IMPOSSIBLE_ORDER)
    for name, rule in task.include.items():
        if name in study.rules:
            windows = _meeting(rules.with_answers(windows, name), name, rule, excluded)
        else:
            is_met = pl.col("window").is_in(eligible_windows(events, windows, name, study, tally).implode())
            windows = excluded.without(windows, ~is_met, _against_variable(name))
    if labelled or task.is_hourly:
        ends = events.named(*task.end_events).filter(happened()).select("subject_id", end=_TIME)
        windows = with_next(windows, ends, "start", "end")
    if task.is_hourly:
        examples = _hours_of(windows, events, study, at_present)
    else:
        examples = windows.hstack([pl.Series("hour", np.full(len(windows), task.window_hours))])
    if labelled:
        examples = with_labels(examples, events, study, rules)
        if task.follow_up:
            examples = with_times(examples, events, task.follow_up)
        tally.labelled += examples["label"].count()
        tally.excluded.update(dict(examples["problem"].drop_nulls().value_counts().iter_rows()))
        excluded.note_problems(examples)
        examples = examples.filter(pl.col("problem").is_null().any().over("window"))
        rules.count_in(tally)
    else:
        examples = examples.hstack([nulls("label", len(examples), pl.Float32)])
    if labelled or task.is_hourly:  # The joins have changed the order.
        examples = examples.sort("window", "hour")
    excluded.tally_patients(examples)
    window = examples["window"].rle_id().cast(pl.Int64)
    return examples[["subject_id", "id", "start", "earlier", "hour", "label"]].hstack([window])


def _windows(
    starts: pl.DataFrame, events: StudyEvents, task: Task, excluded: Exclusions, labelled: bool
) -> pl.DataFrame:
    starts = where(starts, starts["time"].is_not_null())
    starts = starts.hstack([starts["subject_id"].str.len_bytes().alias("length")])
    starts = starts.sort("length", "subject_id", "time", "id", nulls_last=True)
    patient = starts["subject_id"].rle_id().to_numpy()
    is_new = changes(patient, starts["time"].to_physical().to_numpy())
    starts, patient = where(starts, is_new), patient[is_new]
    subjects, window = starts["subject_id"], np.arange(len(starts))
    starts = pl.DataFrame(
        {
            "subject_id": subjects,
            "start": starts["time"],
            "id": starts["id"].fill_null(subjects) if task.examples == "each" else subjects,
            "earlier": window - np.searchsorted(patient, patient),
            "window": window,
        }
    )
    excluded.tally.patients += (patients := events.patients())
    excluded.tally.without_index += patients - (indexed := int(changes(patient).sum()))
    if indexed == len(starts):
        return starts
    if task.examples != "each":
        starts = excluded.without(starts, pl.col("earlier") > 0, NOT_FIRST)
    elif labelled:
        starts = excluded.without(starts, pl.col("earlier") >= task.most_examples, TOO_MANY)
    return starts


def _meeting(windows: pl.DataFrame, name: str, rule: Rule, excluded: Exclusions) -> pl.DataFrame:
    """Keeps the windows whose `answer` to a named rule is the one that the study wants."""
    answer, (unmeasured, wrong) = pl.col("answer"), _against_named(name, rule)
    if not rule.or_unmeasured:
        windows = excluded.without(windows, answer.is_null(), unmeasured)
    return excluded.without(windows, answer.eq_missing(not rule.met), wrong).drop("answer")


def _against_named(name: str, rule: Rule) -> list[str]:
    wrong = "is not met" if rule.met else "is met"
    return [f"the rule {name} lacks a measurement in the window", f"the rule {name} {wrong} in the window"]


def _against_variable(name: str) -> str:
    return f"the rule on {name}"


def _hours_of(windows: pl.DataFrame, events: StudyEvents, study: Study, at_present: bool) -> pl.DataFrame:
    """Repeats each window for every hour up to its end event, or else up to the last event that the study reads."""
    seen = events.named(study.task.index_event, *study.variables.names).filter(_TIME < AFTERWARDS)
    latest = seen.group_by("subject_id").agg(latest=_TIME.max())
    latest_hour = pl.col("latest") + (timedelta(hours=1, microseconds=-1) if at_present else timedelta())
    hours = (pl.coalesce("end", latest_hour, "start") - _START).dt.total_hours().clip(0, study.task.window_hours)
    return windows.join(latest, on="subject_id", how="left").with_columns(hour=pl.int_ranges(hours + 1)).explode("hour")
