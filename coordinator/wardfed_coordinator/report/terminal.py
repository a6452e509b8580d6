"""A model's exact figures on a terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

from wardfed.reporting.model_cautions import classes_left_out
from wardfed.reporting.notation import NAMES, name_of, unit_of
from wardfed.tasks.task import Task
from wardfed.terminal.printing import escape_terminal, print_table

Group = Mapping[str, Any]  # With `figures` and `intervals`.

_OF_CLASSES = ("prevalence", "recall", "precision", "f1")
_OF_GROUPS = ("auroc", "concordance", "precision", "recall", "prevalence", "observed_risk", "mean_absolute_error")


def show_exact(found: Mapping[str, Any], task: Task) -> None:
    """Prints the result of `exact_figures`: overall, by class and by subgroup."""
    print(f"{found['examples']:,} examples, of {found['patients']:,} patients.")
    if not (figures := found["figures"]):
        why = "None had the event while another was followed" if task.follow_up else "They all have the same outcome"
        print(f"{why}, so there is nothing to tell apart.")
        return
    rows = ([escape_terminal(name_of(name, task)), _written(found, name)] for name in NAMES if name in figures)
    print_table(["figure", "value (95% interval)" if found["intervals"] else "value"], rows)
    if task.gives_risk:
        print(f"A risk of {found['threshold']:.1%} or more counts as a yes.")
    if task.is_numeric:
        errors = (
            f" Errors are in natural logarithms, unless they are said to be in {escape_terminal(unit_of(task))}."
            * task.errors_are_factors
        )
        print(f"AUROC is for telling high values from low.{errors}")
    if task.follow_up:
        unknown = " Nobody was followed for so long, so the observed risk is not known." * (
            "observed_risk" not in figures
        )
        print(f"The C-index is Harrell's. It and the risks go up to {task.follow_up.horizon_in_words}.{unknown}")
    if thresholds := found.get("thresholds"):
        names = [name for name in NAMES if any(name in one["figures"] for one in thresholds)]
        print()
        rows = ([NAMES[name], *(_written(one, name) for one in thresholds)] for name in names)
        print_table(["flagged from a risk of", *(f"{100 * one['threshold']:g}%" for one in thresholds)], rows)
        print("The gain is over the better of treating all and treating none.")
    if classes := [(one["class"], one) for one in found.get("classes", [])]:
        _show_groups("class", classes, {name: NAMES[name] for name in _OF_CLASSES} | {"prevalence": "share"})
        print(escape_terminal(classes_left_out(found)))
    if groups := [(f"{one['title']} ({one['examples']:,})", one) for one in found["subgroups"]]:
        names = [name for name in _OF_GROUPS if any(name in (own["figures"] or ()) for _, own in groups)]
        _show_groups("group", groups, {name: name_of(name, task) for name in names})


def _written(group: Group, name: str) -> str:
    if name not in (group["figures"] or ()):
        return ""
    ends = group["intervals"].get(name)
    return f"{group['figures'][name]:z.3f}" + (f" ({ends['low']:z.3f} to {ends['high']:z.3f})" if ends else "")


def _show_groups(heading: str, groups: Sequence[tuple[str, Group]], names: Mapping[str, str]) -> None:
    print()
    rows = ([escape_terminal(title), *(_written(own, name) for name in names)] for title, own in groups)
    print_table([heading, *names.values()], rows)
