"""A model's figures on a terminal, whether exact or with their intervals."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from wardfed.reporting.model_verdict import classes_left_out, looks_promising
from wardfed.reporting.notation import NAMES, WITHHELD, Notation, capitalised, competing_risk_caution, name_of
from wardfed.study.schema import Study
from wardfed.tasks.task import Task
from wardfed.terminal.printing import escape_terminal, print_table

_OF_CLASSES = ("prevalence", "recall", "precision", "f1")
_OF_GROUPS = ("auroc", "concordance", "precision", "recall", "prevalence", "observed_risk", "mean_absolute_error")


def show_exact(found: Mapping[str, Any], task: Task) -> None:
    """Prints the result of `exact_figures`: overall, by class and by subgroup."""
    print(f"{found['examples']:,} examples, of {found['patients']:,} patients.")
    if not (figures := found["figures"]):
        why = "None had the event while another was followed" if task.follow_up else "They all have the same outcome"
        print(f"{why}, so there is nothing to tell apart.")
        return
    rows = ([name_of(name, task), f"{figures[name]:.3f}"] for name in NAMES if name in figures)
    print_table(["figure", "value"], rows)
    if task.gives_risk:
        print(f"A risk of {found['threshold']:.1%} or more counts as a yes.")
    if task.is_numeric:
        errors = " Errors are in natural logarithms." * task.errors_are_factors
        print(f"AUROC is for telling high values from low.{errors}")
    if task.follow_up:
        unknown = " Nobody was followed for so long, so the observed risk is not known." * (
            "observed_risk" not in figures
        )
        print(f"The C-index is Harrell's. It and the risks go up to {task.follow_up.horizon_in_words}.{unknown}")
    _show_classes(found, "{:.3f}".format)
    if groups := [(f"{one['title']} ({one['examples']:,})", one["figures"]) for one in found["subgroups"]]:
        names = {name: name_of(name, task) for name in _OF_GROUPS if any(name in (own or ()) for _, own in groups)}
        _show_groups("group", groups, names, "{:.3f}".format)


def show_private(evaluation: Mapping[str, Any], study: Study) -> None:
    """Prints the main figures of a private evaluation, with their intervals. The report has the rest."""
    write = Notation(study)
    task, units, ranking = study.task, write.members, study.task.ranking_metric
    if not (figures := evaluation["figures"]) or not figures[ranking]:
        print(f"Too few {units} were held out to say how good the model is.")
        return
    auroc, examples = figures[ranking], evaluation["examples"]["estimate"]
    print(
        f"{write.title(ranking)} {write.in_full(ranking, auroc)}, on about {examples:,.0f} held-out {write.example}s. "
        f"{write.weight_of_a_patient}".strip()
    )
    if not evaluation["better_than_chance"]:
        if looks_promising(auroc):
            print(f"The model may be better than chance, but these {units} are too few to prove it.")
        else:
            print(f"As far as these {units} show, the model is no better than chance.")
    if "accuracy" in figures:
        accuracy, recall, f1, majority = (
            _with_interval(figures[name]) for name in ("accuracy", "recall", "f1", "majority_accuracy")
        )
        print(f"Accuracy {accuracy}, where always giving the commonest outcome scores {majority}.")
        where = " These are in-sample, at the threshold with the best F1." * bool(evaluation["in_sample"])
        print(f"{name_of('recall', task).capitalize()} {recall}, {name_of('f1', task)} {f1}.{where}")
    if "observed_risk" in figures:
        predicted, observed = (_with_interval(figures[name]) for name in ("mean_risk", "observed_risk"))
        print(f"{capitalised(write.risk)} is predicted as {predicted} on average. Kaplan-Meier gives {observed}.")
    _show_classes(evaluation, _with_interval)
    if any(own["figures"] and own["withheld"] for own in (evaluation, *evaluation.get("classes", []))):
        print("A figure is withheld where its interval is too wide to say anything.")
    for caution in filter(None, [write.modality.interval_caution, competing_risk_caution(task)]):
        print(caution)


def show_comparison(comparison: Mapping[str, Any], study: Study) -> None:
    """Prints a simulation's table of the trained model beside its reference models."""
    names, units = [name for name in NAMES if name in comparison["rows"][0]], Notation(study).members
    rows = (
        [row["model"], f"{row['patients']:,}", *("too few" if row[one] is None else f"{row[one]:.3f}" for one in names)]
        for row in comparison["rows"]
    )
    print_table(["model", units, *(name_of(name, study.task) for name in names)], rows)
    print(f"These figures are exact, on {comparison['held_out_patients']:,} held-out {units}: not covered by ε.")


def _with_interval(figure: Mapping[str, float] | None) -> str:
    return f"{figure['estimate']:.3f} ({figure['low']:.3f} to {figure['high']:.3f})" if figure else WITHHELD


def _show_classes(found: Mapping[str, Any], written: Callable[[Any], str]) -> None:
    if classes := [(one["class"], one["figures"]) for one in found.get("classes", [])]:
        _show_groups("class", classes, {name: NAMES[name] for name in _OF_CLASSES} | {"prevalence": "share"}, written)
        print(classes_left_out(found))


def _show_groups(
    heading: str, groups: Sequence[tuple[str, Any]], names: Mapping[str, str], written: Callable[[Any], str]
) -> None:
    rows = (
        [escape_terminal(title), *(written(own[name]) if name in (own or ()) else "" for name in names)]
        for title, own in groups
    )
    print()
    print_table([heading, *names.values()], rows)
