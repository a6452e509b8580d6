"""Who is in a study, from when, and with what outcome."""

from datetime import timedelta

import numpy as np
import polars as pl

from wardfed.data.columns import changes, where
from wardfed.data.events import AFTERWARDS, happened, nulls
from wardfed.data.study_events import StudyEvents, level_position
from wardfed.data.tally import Tally
from wardfed.study.schema import Study
from wardfed.study.task import Rule, Task

ENDED_EARLY = "the stay or life ended before the window and gap had passed"
OUTCOME_EARLY = "the outcome came before the window and gap had passed"
NO_OUTCOME = "no outcome is recorded"
STRANGE_OUTCOME = "the outcome is not one that the study names"
TOO_MANY = "the patient has more than task.most_examples"
NOT_FIRST = "not the patient's first index event"

_TIME, _START = pl.col("time"), pl.col("start")


def select_cohort(
    events: StudyEvents, study: Study, tally: Tally, *, labelled: bool, at_present: bool = False
) -> pl.DataFrame:
    """One row per example: `subject_id`, `id`, `window`, `start`, `earlier`, `hour` and `label`, in order.

    With `labelled`, examples without a usable label are left out, except hours within a labelled stay.
    `at_present` is for a patient still in care: of `each` index event only the latest counts, and hours run on to the
    one that sees the last event.
    """
    task = study.task
    windows = _windows(events, task, tally, labelled)
    if at_present and task.examples == "each":
        windows = windows.filter(pl.col("subject_id").is_last_distinct())
    for name, rule in task.include.items():
        windows = _excluding(
            windows,
            ~pl.col("window").is_in(_meeting(events, windows, name, rule, task).implode()),
            f"the rule on {name}",
            tally,
        )
    if labelled or task.is_hourly:
        ends = events.named(*task.end_events).filter(happened()).select("subject_id", end=_TIME)
        windows = _next(windows, ends, "start", "end")
    if task.is_hourly:
        examples = _hours_of(windows, events, study, at_present)
    else:
        examples = windows.hstack([pl.Series("hour", np.full(len(windows), task.window_hours))])
    if labelled:
        examples = _with_labels(examples, events.named(task.outcome), task)
        tally.excluded.update(dict(examples["problem"].drop_nulls().value_counts().iter_rows()))
        examples = examples.filter(pl.col("problem").is_null().any().over("window"))
    else:
        examples = examples.hstack([nulls("label", len(examples), pl.Float32)])
    if labelled or task.is_hourly:  # The joins have changed the order.
        examples = examples.sort("window", "hour")
    window = examples["window"].rle_id().cast(pl.Int64)
    return examples[["subject_id", "id", "start", "earlier", "hour", "label"]].hstack([window])


def _windows(events: StudyEvents, task: Task, tally: Tally, labelled: bool) -> pl.DataFrame:
    starts = where(events.index_events, events.index_events["time"].is_not_null())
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
    tally.patients += (patients := events.patients())
    tally.without_index += patients - (indexed := int(changes(patient).sum()))
    if indexed == len(starts):
        return starts
    if task.examples != "each":
        starts = _excluding(starts, pl.col("earlier") > 0, NOT_FIRST, tally)
    elif labelled:
        starts = _excluding(starts, pl.col("earlier") >= task.most_examples, TOO_MANY, tally)
    return starts


def _excluding(windows: pl.DataFrame, is_out: pl.Expr, reason: str, tally: Tally) -> pl.DataFrame:
    kept = windows.filter(~is_out)
    tally.excluded.update({reason: len(windows) - len(kept)} if len(kept) < len(windows) else {})
    return kept


def _meeting(events: StudyEvents, windows: pl.DataFrame, name: str, rule: Rule, task: Task) -> pl.Series:
    """The windows that meet a rule. An hourly task decides at its first hour."""
    is_usable = pl.any_horizontal(pl.col("numeric_value", "text_value").is_not_null())
    first = pl.concat(
        events.in_windows(some, [name])
        .filter(is_usable, pl.col("hour") <= (0 if task.is_hourly else task.window_hours))
        .sort("hour", "numeric_value", "text_value")
        .unique("window", keep="first")
        for some in events.in_slices(windows)
    )
    if rule.between:
        return first.filter(pl.col("numeric_value").is_between(*rule.between))["window"]
    listed = first.filter(level_position(rule.one_of or rule.none_of).is_not_null())["window"]
    return listed if rule.one_of else windows["window"].filter(~windows["window"].is_in(listed.implode()))


def _next(rows: pl.DataFrame, later: pl.DataFrame, after: str, time: str) -> pl.DataFrame:
    """Adds the patient's first row of `later` whose `time` is not before `after`."""
    return rows.sort(after).join_asof(
        later.drop_nulls(time).sort(time),
        left_on=after,
        right_on=time,
        by="subject_id",
        strategy="forward",
        check_sortedness=False,
    )


def _hours_of(windows: pl.DataFrame, events: StudyEvents, study: Study, at_present: bool) -> pl.DataFrame:
    """Up to the end event, or else to the last event that the study reads."""
    seen = events.named(study.task.index_event, *study.variables.names).filter(_TIME < AFTERWARDS)
    latest = seen.group_by("subject_id").agg(latest=_TIME.max())
    latest_hour = pl.col("latest") + (timedelta(hours=1, microseconds=-1) if at_present else timedelta())
    hours = (pl.coalesce("end", latest_hour, "start") - _START).dt.total_hours().clip(0, study.task.window_hours)
    return windows.join(latest, on="subject_id", how="left").with_columns(hour=pl.int_ranges(hours + 1)).explode("hour")


def _with_labels(examples: pl.DataFrame, outcomes: pl.DataFrame, task: Task) -> pl.DataFrame:
    """Adds `label`, and `problem` where there is none."""
    due, found, value = pl.col("due"), pl.col("found"), pl.col("value")
    outcomes = outcomes.with_columns(value=_value(task))
    if task.label != "value":
        outcomes = outcomes.filter(level_position(task.negative).is_null())
    outcomes = outcomes.group_by("subject_id", found=_TIME.fill_null(AFTERWARDS)).agg(value.max())
    examples = examples.with_columns(due=_START + pl.duration(hours=pl.col("hour") + task.gap_hours))
    horizon = timedelta(hours=task.horizon_hours)
    after = _START + timedelta(microseconds=task.outcome == task.index_event)
    if task.is_hourly and task.label == "value":
        after, horizon = due, min(horizon, timedelta(minutes=59, seconds=59))
    examples = _next(examples.with_columns(after=after), outcomes, "after", "found")
    is_timely = (found <= due + horizon).fill_null(False)
    label = {
        "value": pl.when(is_timely | (found == AFTERWARDS)).then(value),
        "occurs": pl.when(found.ne_missing(AFTERWARDS)).then(is_timely),
        "days-until": pl.when(is_timely).then((found - _START).dt.total_seconds() * (1 / 86_400)),
    }[task.label].cast(pl.Float32)
    problem = (
        pl.when(pl.col("end") < due)
        .then(pl.lit(ENDED_EARLY))
        .when(found < due)
        .then(pl.lit(OUTCOME_EARLY))
        .when(label.is_null())
        .then(pl.when(is_timely | (found == AFTERWARDS)).then(pl.lit(STRANGE_OUTCOME)).otherwise(pl.lit(NO_OUTCOME)))
    )
    return examples.with_columns(problem=problem, label=pl.when(problem.is_null()).then(label))


def _value(task: Task) -> pl.Expr:
    if task.kind == "regression":
        return pl.when(pl.col("numeric_value").is_finite()).then("numeric_value")
    if task.kind == "binary":
        return level_position([*task.negative, *task.positive]) >= len(task.negative)
    return level_position(task.classes)
