"""Each example's label, or why it has none. An outcome that is not known is never taken for a no."""

from datetime import timedelta

import polars as pl

from wardfed.data.cohort.rule_book import RuleBook
from wardfed.data.cohort.study_events import StudyEvents, level_position
from wardfed.data.events import AFTERWARDS, days_between, happened, says_unknown
from wardfed.data.rules.follow_up_names import LAST_CONTACTS
from wardfed.data.rules.vague_dates import earliest_time
from wardfed.dictionary.lookup import built_in
from wardfed.study.schema import Study
from wardfed.tasks.task import Task

ENDED_EARLY = "the stay or life ended before the window and gap had passed"
OUTCOME_EARLY = "the outcome came before the window and gap had passed"
NO_OUTCOME = "no outcome is recorded"
STRANGE_OUTCOME = "the outcome is not one that the study names"
UNKNOWN_OUTCOME = "the outcome, or its time, is not known"
CENSORED = "follow-up ended before the horizon (censored)"
UNMEASURED = "what the outcome's rule tests was not measured in the outcome period"

_TIME, _START, _END = pl.col("time"), pl.col("start"), pl.col("end")
_DUE, _HORIZON, _FOUND, _VALUE = pl.col("due"), pl.col("horizon"), pl.col("found"), pl.col("value")


def with_labels(examples: pl.DataFrame, events: StudyEvents, study: Study, rules: RuleBook) -> pl.DataFrame:
    """Adds `label`, and `problem` where there is none. `examples` have their `start`, `hour` and `end`."""
    task = study.task
    horizon = timedelta(hours=task.horizon_hours)
    after = _START + timedelta(microseconds=task.outcome == task.index_event)
    if task.is_hourly and task.label == "value":
        after, horizon = _DUE, min(horizon, timedelta(minutes=59, seconds=59))
    examples = examples.with_columns(due=_START + pl.duration(hours=pl.col("hour") + task.gap_hours))
    examples = examples.with_columns(after=after, horizon=_DUE + horizon, due=_DUE + rules.outcome_delay)
    if task.outcome in study.rules:
        examples = rules.with_outcomes(examples).with_columns(earliest=pl.lit(None, pl.Datetime("us")))
    else:
        examples = with_next(examples, _outcomes(events, study), "after", "found").with_columns(is_decided=True)
    is_timely = (_FOUND <= _HORIZON).fill_null(False)
    is_found = is_timely | (_FOUND == AFTERWARDS).fill_null(False)
    if task.label == "value":
        label, absent = pl.when(is_found).then(_VALUE), pl.lit(NO_OUTCOME)
        is_unknown = pl.col("is_unknown")
    else:
        examples = _with_follow_up(examples, events, task)
        is_unknown = pl.col("is_unknown") | (_FOUND == AFTERWARDS)
        absent = pl.when("is_followed").then(pl.lit(NO_OUTCOME)).otherwise(pl.lit(CENSORED))
        absent = pl.when("is_decided").then(absent).otherwise(pl.lit(UNMEASURED))
        if task.label == "occurs":
            label = pl.when(is_timely | (pl.col("is_followed") & pl.col("is_decided"))).then(is_timely)
        else:
            label = pl.when(is_timely).then(days_between(_START, _FOUND))
    problem = (
        pl.when(_END < _DUE)
        .then(pl.lit(ENDED_EARLY))
        .when((is_found & is_unknown) | _is_too_vague(task))
        .then(pl.lit(UNKNOWN_OUTCOME))
        .when(_FOUND < _DUE)
        .then(pl.lit(OUTCOME_EARLY))
        .when(label.is_null())
        .then(pl.when(is_found).then(pl.lit(STRANGE_OUTCOME)).otherwise(absent))
    )
    return examples.with_columns(problem=problem, label=pl.when(problem.is_null()).then(label.cast(pl.Float32)))


def label_problems(study: Study) -> list[str]:
    """Returns every `problem` that `with_labels` can give in this study."""
    problems = [ENDED_EARLY, UNKNOWN_OUTCOME, OUTCOME_EARLY, STRANGE_OUTCOME, NO_OUTCOME]
    return problems + [CENSORED, UNMEASURED] * (study.task.label != "value")


def occurrences(events: StudyEvents, study: Study) -> int:
    """Counts the outcomes that have any usable value but a no, in or outside the cohort."""
    if (task := study.task).label != "value":
        return len(_outcomes(events, study).filter(~pl.col("is_unknown")))
    values = events.named(task.outcome).select(_value(task)).to_series()
    return int(values.sum()) if task.gives_risk else values.count()


def with_next(rows: pl.DataFrame, later: pl.DataFrame, after: str, time: str) -> pl.DataFrame:
    """Adds the patient's first row of `later` whose `time` is not before `after`."""
    return rows.sort(after).join_asof(
        later.drop_nulls(time).sort(time),
        left_on=after,
        right_on=time,
        by="subject_id",
        strategy="forward",
        check_sortedness=False,
    )


def _outcomes(events: StudyEvents, study: Study) -> pl.DataFrame:
    """Returns a row for each patient and time at which an outcome was `found`, with its `value` and `is_unknown`."""
    task = study.task
    outcomes = events.named(task.outcome).with_columns(value=_value(task), is_unknown=says_unknown())
    if task.label != "value":
        outcomes = outcomes.filter(~_says_no(task))
    elif built_in().name_of(task.outcome) == "death":
        # A row's flag is dated at its last contact. As a value, it is still the row's own answer.
        contacts = events.named(*LAST_CONTACTS).select("subject_id", "time", is_flag=True).unique()
        outcomes = outcomes.join(contacts, on=["subject_id", "time"], how="left")
        outcomes = outcomes.with_columns(
            time=pl.when(pl.col("is_flag") & _VALUE.is_not_null()).then(AFTERWARDS).otherwise(_TIME)
        )
    if task.label != "value" and task.outcome != task.index_event and not study.is_code_set(task.outcome):
        # A word that the study does not name, such as "Negative", may well be a no. An index event's word is its id.
        is_word = pl.col("text_value").is_not_null() & pl.col("numeric_value").is_null()
        outcomes = outcomes.with_columns(is_unknown=is_word & _answer(task).is_null() & earliest_time().is_null())
    if built_in().name_of(task.outcome) == "hospital_discharge":
        # Its value is only its status. A stay that was never closed ends in an unknown outcome, with no discharge.
        unclosed = events.named("death_in_hospital").filter(says_unknown()).with_columns(is_unknown=True)
        outcomes = pl.concat([outcomes.with_columns(is_unknown=False), unclosed], how="diagonal")
    return outcomes.group_by("subject_id", found=_TIME.fill_null(AFTERWARDS)).agg(
        _VALUE.max(), (pl.col("is_unknown") & _VALUE.is_null()).all(), earliest=earliest_time().min()
    )


def _is_too_vague(task: Task) -> pl.Expr:
    """Says whether the label depends on the day of an outcome that is known only to its month or year."""
    earliest = pl.col("earliest")
    is_surely_timely = (_FOUND <= _HORIZON) & (pl.max_horizontal(earliest, _START) >= _DUE)
    return (earliest <= _HORIZON) & ~(is_surely_timely & (task.label == "occurs"))


def _with_follow_up(examples: pl.DataFrame, events: StudyEvents, task: Task) -> pl.DataFrame:
    """Adds `is_followed`: whether an outcome up to the horizon would be in the records.

    Follow-up runs to the end event, or else to the patient's latest record. A competing event within it settles the
    rest of the time.
    """
    noes = events.named(task.outcome).filter(_says_no(task))
    competing = [events.named(*task.competing_events).filter(happened())]
    if built_in().name_of(task.outcome) == "death_in_hospital":  # Its no is a discharge alive.
        competing.append(noes)
    competed = pl.concat(competing).filter(_TIME < AFTERWARDS).select("subject_id", competed=_TIME)
    examples = with_next(examples, competed, "start", "competed")
    examples = with_next(examples, noes.select("subject_id", denied=_TIME), "due", "denied")
    examples = examples.join(events.latest_times(), on="subject_id", how="left")
    until = pl.coalesce(pl.when(_END < AFTERWARDS).then(_END), "latest")
    is_followed = pl.any_horizontal(
        until >= _HORIZON,
        pl.lit(task.negative_needs == "measurement"),
        _FOUND < AFTERWARDS,  # The first outcome came after the horizon.
        pl.col("competed").dt.date() <= until.dt.date(),  # By the day, since either may be dated only.
        (pl.col("denied") == _START) & (until == _START) & _END.is_null(),  # A table's row gives its own answer.
    )
    return examples.with_columns(is_followed=is_followed.fill_null(False))


def _says_no(task: Task) -> pl.Expr:
    return (~_answer(task)).fill_null(False)


def _answer(task: Task) -> pl.Expr:
    """Reads an outcome as true or false, and as null if its value is neither."""
    return level_position([*task.negative, *task.positive]) >= len(task.negative)


def _value(task: Task) -> pl.Expr:
    if task.is_numeric:
        return pl.when(pl.col("numeric_value").is_finite()).then("numeric_value")
    labelled = [(level, label) for label, levels in enumerate(task.label_levels.values()) for level in levels]
    label_at = {at: label for at, (_, label) in enumerate(labelled)}
    position = level_position([level for level, _ in labelled])
    return position.replace_strict(label_at, default=None, return_dtype=pl.Int64)
