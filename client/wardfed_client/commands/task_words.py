"""A study's task in plain words: whom it takes, which of their records it sees, and what it looks for."""

from wardfed.modalities.clinical.modality import reads_rows
from wardfed.modalities.modality import modality_of
from wardfed.study.rules import measurements
from wardfed.study.schema import Study
from wardfed.tasks.task import YEAR_HOURS, Levels, Task
from wardfed.tasks.wording import amount, duration, joined


def task_in_words(study: Study, *, has_dates: bool) -> dict[str, list[str]]:
    """Returns the consent screen's paragraphs on the task, by their titles. Those that do not apply are left out.

    `has_dates` says whether the site's records have times of their own, which a flat table lacks.
    """
    task = study.task
    later = ""
    if has_dates and _is_on_the_row(task) and task.horizon_hours:
        later = f" If a row lacks it, the patient's next value within {duration(task.horizon_hours)} counts."
    parts = {
        "Predicts" if study.trains else "Asks about": [_outcome(study) + later],
        "From": [] if study.variables.signal else [_window(study)],
        "Follow-up": [text] if (text := _follow_up(study)) else [],
        "Includes": [_inclusion(study)],
        "Rules": [f"{name} is met when {rule.words()}." for name, rule in study.rules.items()],
    }
    return {title: paragraphs for title, paragraphs in parts.items() if paragraphs}


def _outcome(study: Study) -> str:
    task = study.task
    if study.variables.signal:
        return f"The {task.outcome} of each {modality_of(study).example_noun}.{_levels(task)}"
    if task.follow_up and (column := task.follow_up.column):
        return (
            f"The risk of {task.outcome} by the time that {column} reaches {amount(task.follow_up.horizon)}, where "
            f"{column} records how long each patient was followed.{_levels(task)}"
        )
    if task.label == "value":
        return f"The value of {task.outcome}, {_source_of_value(task)}.{_levels(task)}"
    is_rule = task.outcome in study.rules
    happens = f"rule {task.outcome} is met" if is_rule else f"{task.outcome} is recorded"
    noes = f" A value of {_listed(task.negative)} does not count." * bool(task.negative and not is_rule)
    if not (is_rule or study.is_code_set(task.outcome)):
        noes += f" A word other than {_listed([*task.positive, *task.negative])} leaves the patient out."
    if task.label == "days-until":
        return f"The number of days until {happens}, if that is {_period(task)}.{noes}"
    return f"Whether{', and how soon,' * bool(task.follow_up)} {happens} {_period(task)}.{noes}"


def _source_of_value(task: Task) -> str:
    if _is_on_the_row(task):
        return "as the table has it in the same row"
    if task.is_hourly:
        return (
            f"{duration(task.gap_hours)} after each prediction" if task.gap_hours else "in the hour of each prediction"
        )
    return f"as recorded {_period(task)}"


def _is_on_the_row(task: Task) -> bool:
    """A study that leaves the horizon as it comes does not mean to look beyond a table's row."""
    horizons = (0, YEAR_HOURS) if task.label == "value" else (0,)
    return reads_rows(task) and not (task.gap_hours or task.is_hourly) and task.horizon_hours in horizons


def _period(task: Task) -> str:
    if _is_on_the_row(task):
        return "in the same row of the table"
    origin = "each prediction" if task.is_hourly else "the window" if task.window_hours else "the start"
    if not task.horizon_hours:
        return f"exactly {duration(task.gap_hours)} after {origin}" if task.gap_hours else f"at the moment of {origin}"
    if task.gap_hours:
        return f"within {duration(task.horizon_hours)}, counted from {duration(task.gap_hours)} after {origin}"
    return f"within {duration(task.horizon_hours)} after {origin}"


def _levels(task: Task) -> str:
    if task.class_levels:
        return f" Its classes are {joined(map(repr, task.class_levels), 'and')}."
    if task.is_numeric:
        return ""
    return f" {_listed(task.positive)} means yes, and {_listed(task.negative)} means no."


def _window(study: Study) -> str:
    task = study.task
    is_each, is_row = task.examples == "each", task.index_event == "row"
    event = f"time that rule {task.index_event} is met" if task.index_event in study.rules else task.index_event
    which = f"{'each' if is_each else 'the first'} {event}{' of a table' * is_row}"
    most = f", up to {task.most_examples:,} of them" * is_each
    start = f"For each patient, the start is {which}{most}."
    earlier = f"{duration(task.lookback_hours)} before the start" if task.lookback_hours else "the start"
    if task.is_hourly:
        return (
            f"{start} A prediction is made every hour from then, for up to {duration(task.window_hours)}. "
            f"Each sees the records from {earlier} up to its own hour."
        )
    if reads_rows(task):
        return f"Each patient's {'rows' if is_each else 'first row'} in a table{most}."
    if not task.span_hours:
        return f"{start} The inputs come from that moment alone, which is the window."
    later = f"{duration(task.window_hours)} after it" if task.window_hours else "the start"
    return f"{start} The inputs come from the window, which runs from {earlier} to {later}."


def _follow_up(study: Study) -> str:
    task = study.task
    if study.variables.signal or _is_on_the_row(task):
        return ""
    sentences = []
    if task.end_events:
        sentences.append(f"It ends at {_events(study, task.end_events)}.")
    if task.is_hourly:
        sentences.append("No hour is predicted after its end.")
    elif task.window_hours or task.gap_hours:
        passed = "the window and the pause after it have" if task.gap_hours else "the window has"
        sentences.append(f"Whoever has the outcome, or whose follow-up ends, before {passed} passed is left out.")
    if task.follow_up and task.competing_events and task.competing_events != task.end_events:
        sentences.append(f"It also ends at {_events(study, task.competing_events)}.")
    tested = joined(dict.fromkeys(rule.of for rule in measurements(study.rules, task.outcome).values()), "or")
    if task.label != "occurs":
        sentences.append("Whoever has no known outcome is left out.")
    elif task.negative_needs == "measurement":
        sentences.append(f"A no needs a value of {tested} in the outcome's period. Whoever has none is left out.")
    else:
        competing = f", unless {_events(study, task.competing_events)} came first" * bool(task.competing_events)
        sentences.append(
            "Whoever is followed for only part of the outcome's period counts for that part."
            if task.follow_up
            else f"Whoever is not followed to the end of the outcome's period is left out{competing}."
        )
        sentences += [f"Whoever lacks the values of {tested} that would tell is left out."] * bool(tested)
    return " ".join(sentences)


def _events(study: Study, names: list[str]) -> str:
    return joined((f"meeting rule {name}" if name in study.rules else name for name in names), "or")


def _inclusion(study: Study) -> str:
    conditions = [_condition(study, name) for name in study.task.include]
    return f"Only those for whom {'; and '.join(conditions)}." if conditions else "Everyone."


def _condition(study: Study, name: str) -> str:
    task = study.task
    rule, end = task.include[name], "the start" if task.is_hourly else "the window's end"
    if rule.met is not None:
        hours = task.lookback_hours if rule.lookback_hours is None else rule.lookback_hours
        if hours:
            period = f"between {duration(hours)} before the start and {end}"
        else:
            period = "at the start" if task.is_hourly else "in the row" if reads_rows(task) else "in the window"
        unmeasured = ""
        if measurements(study.rules, name):
            unmeasured = " (or the values to tell are missing)" if rule.or_unmeasured else " (by values measured then)"
        return f"rule {name} is {'met' if rule.met else 'not met'} {period}{unmeasured}"
    if rule.between:
        number = (study.variables.series | study.variables.static).get(name)
        return f"{name} is from {amount(rule.between[0])} to {amount(rule.between[1], number.unit if number else '')}"
    levels = _listed(rule.one_of or rule.none_of)
    if study.is_code_set(name):
        return f"{'some' if rule.one_of else 'no'} {name}, at any time up to {end}, begins with {levels}"
    return f"{name} is {levels}" if rule.one_of else f"{name} is not recorded as {levels}"


def _listed(levels: Levels) -> str:
    return joined(map(repr, levels), "or") or "No value"
