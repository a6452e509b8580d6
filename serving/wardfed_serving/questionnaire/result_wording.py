"""What a model's figure is the chance of, and when, in words that follow "The chance that"."""

from wardfed.dictionary.titles import title_of
from wardfed.reporting.notation import counted
from wardfed.study.schema import Study
from wardfed.tasks.task import Task

_ROW = "row"  # The index event of a plain table, whose outcome stands on the same row.
_SPANS = (("year", 365 * 24, 366 * 24), ("day", 24, 24))  # The fewest and the most hours that one has.


def result_of(study: Study) -> str:
    """Returns the study's own wording of its result, or else one made from its task's hours."""
    if study.result:
        return study.result.rstrip(". ")
    task = study.task
    if is_of_the_present(task):
        return "you already have this, or have had it. It is not a forecast"
    first = task.window_hours + task.gap_hours
    since = "now" if task.index_event == _ROW else f"your {title_of(task.index_event).lower()}"
    last = _span(first + task.horizon_hours)
    when = f"between {_span(first)} and {last}" if first and task.horizon_hours else f"within {last}"
    return f"this {'happens to' if task.label == 'occurs' else 'is recorded for'} you {when} from {since}"


def is_of_the_present(task: Task) -> bool:
    """Says whether the task estimates a condition that a person has now, and is no forecast."""
    is_on_the_row = task.index_event == _ROW and task.label == "value"
    return is_on_the_row or not (task.window_hours or task.gap_hours or task.horizon_hours)


def _span(hours: int) -> str:
    for name, fewest, most in _SPANS:
        if (whole := hours // fewest) and hours <= whole * most:
            return counted(whole, name)
    return counted(hours, "hour")
