"""What an evaluation says of its model, in a few sentences."""

from collections.abc import Iterator, Mapping
from typing import Any

from wardfed.reporting.exhibits import Interval
from wardfed.reporting.notation import Notation, Verdict, competing_risk_caution

CHANCE = 0.5
_LEAST_USEFUL_AUROC, _GOOD_AUROC = 0.6, 0.75


def classes_left_out(found: Mapping[str, Any]) -> str:
    """Returns a warning if the macro figures lack any class, or else "". The rare classes are usually the hard ones."""
    missing = [one["class"] for one in found.get("classes", []) if not one["figures"]]
    if not missing:
        return ""
    return (
        f"There are too few examples to judge it for {'; '.join(f'class {name}' for name in missing)}. "
        "The macro figures are means over the other classes, which may flatter the model."
    )


def looks_promising(auroc: Mapping[str, float]) -> bool:
    """Says whether it would mislead to call an unproven model with this AUROC interval no better than chance."""
    return auroc["low"] > 0.5 or auroc["high"] > _GOOD_AUROC


def verdict_on(evaluation: Mapping[str, Any], write: Notation) -> Verdict:
    """Returns the verdict on a result of `estimates`, with any cautions."""
    cautions: list[str] = []
    if not (evaluation["figures"] and evaluation["figures"][write.ranking]):
        count, why = write.in_full("count", evaluation["examples"]), "An outcome is too rare among them to be measured."
        if evaluation["figures"]:
            why = f"The interval of its {write.name(write.ranking)} is too wide to say anything, so that is withheld."
            cautions += _on_figures_by_chance(evaluation, write)
        reason = f"The count of {write.judged(write.example)}s is {count}. {why} {write.more_data}"
        return Verdict("unsure", f"{write.too_few} to judge the model", reason, cautions)
    cautions += filter(None, [write.modality.interval_caution, competing_risk_caution(write.task)])
    if not evaluation["better_than_chance"]:
        cautions += _on_figures_by_chance(evaluation, write)
        return _on_chance(evaluation["figures"][write.ranking], write)._replace(cautions=cautions)
    return _on_skill(evaluation["figures"][write.ranking], write)._replace(
        cautions=[*cautions, *_doubts(evaluation, write)]
    )


def _on_chance(auroc: Interval, write: Notation) -> Verdict:
    found = f"Its {write.name(write.ranking)} is {write.in_full(write.ranking, auroc)}, where a coin scores {CHANCE}."
    if looks_promising(auroc):
        reason = f"{found} Luck gives a useless model such a result more than once in 10,000 runs. {write.more_data}"
        return Verdict(
            "unsure", f"The model may be better than chance, but these {write.members} do not prove it", reason
        )
    if auroc["high"] < CHANCE - (auroc["high"] - auroc["low"]) / 2:  # A useless model's is just below in 1 run of 40.
        reason = (
            f"{found} The whole interval lies well below that: it tends to rank the wrong way round. Do not use it."
        )
        return Verdict("bad", "The model is worse than chance", reason)
    if auroc["high"] < _LEAST_USEFUL_AUROC:
        reason = f"{found} The interval is tight: even its top is below {_LEAST_USEFUL_AUROC}. Do not use it."
        return Verdict("bad", "The model is no better than chance", reason)
    reason = f"{found} The interval is too wide to rule out either a coin or a useful model. {write.more_data}"
    return Verdict("unsure", f"The model is no better than chance, as far as these {write.members} show", reason)


def _on_skill(auroc: Interval, write: Notation) -> Verdict:
    if write.middle:
        pair = f"one {write.example} above {write.middle} and one below"
    elif write.task.follow_up:
        pair = f"one {write.example} with the event and one who went longer without it"
    elif write.task.class_levels:
        pair = f"one {write.example} in a class and one outside it"
    else:
        pair = f"one {write.example} with the outcome and one without"
    reason = (
        f"Its {write.name(write.ranking)} is {write.in_full(write.ranking, auroc)}, "
        f"on the {write.judged(write.members)}. Given {pair}, it ranks them correctly {write.ends('share', auroc)} "
        f"of the time. A coin manages {CHANCE:.0%}."
    )
    if auroc["low"] < _LEAST_USEFUL_AUROC:
        return Verdict("unsure", "The model is better than chance, but perhaps not by much", reason)
    return Verdict("good", "The model is better than chance", reason)


def _accuracy_and_majority(evaluation: Mapping[str, Any], write: Notation) -> tuple[str, str] | None:
    figures = evaluation["figures"]
    if not (figures.get("accuracy") and figures["majority_accuracy"]):
        return None
    names = "accuracy", "recall", "majority_accuracy"
    own, recall, majority = (write.estimate(name, figures[name]) for name in names)
    own += " in-sample" * ("accuracy" in evaluation["in_sample"])
    return f"{own} at a {write.name('recall')} {f'of {recall}' if figures['recall'] else 'that is not known'}", majority


def _on_figures_by_chance(evaluation: Mapping[str, Any], write: Notation) -> Iterator[str]:
    """Yields cautions for an unproven model. Where an outcome is rare, even a useless one shows a fine accuracy."""
    figures, both = evaluation["figures"], _accuracy_and_majority(evaluation, write)
    if both and figures["accuracy"]["low"] <= figures["majority_accuracy"]["high"]:
        own, majority = both
        yield f"Read nothing into its accuracy, {own}: always giving the commonest outcome scores {majority}."
    if left_out := classes_left_out(evaluation):
        yield left_out


def _doubts(evaluation: Mapping[str, Any], write: Notation) -> Iterator[str]:
    figures, both = evaluation["figures"], _accuracy_and_majority(evaluation, write)
    if both and figures["accuracy"]["low"] <= figures["majority_accuracy"]["estimate"]:
        own, majority = both
        yield f"Its accuracy, {own}, does not clearly beat the {majority} of always giving the commonest outcome."
    error, baseline = figures.get("mean_absolute_error"), figures.get("baseline_absolute_error")
    if error and baseline and error["high"] >= baseline["estimate"]:
        own, median = (write.estimate("mean_absolute_error", one) for one in (error, baseline))
        yield f"Its mean absolute error, {own}, does not clearly beat the {median} of always giving the median."
    floor = evaluation.get("calibration_error_from_noise")
    if floor is not None and figures["calibration_error"] and figures["calibration_error"]["low"] > floor:
        yield "Its predicted risks stray further from the observed rates than noise explains."
    if (excess := figures.get("excess_risk")) and not excess["low"] <= 0 <= excess["high"]:
        side = "high" if excess["low"] > 0 else "low"
        yield f"Its risks run {side}: against Kaplan-Meier, their mean is {write.in_full('excess_risk', excess)}."
    yield from _on_groups(evaluation, write)
    if left_out := classes_left_out(evaluation):
        yield left_out


def _on_groups(evaluation: Mapping[str, Any], write: Notation) -> Iterator[str]:
    """A weakness is named only where a whole interval shows it. A wide one shows only that the group is small."""
    classes = [(f"class {one['class']}", one["figures"]) for one in evaluation.get("classes", []) if one["figures"]]
    groups = [*((one["title"], one["figures"] or {}) for one in evaluation["subgroups"]), *classes]
    aurocs, overall = [(name, own.get(write.ranking)) for name, own in groups], evaluation["figures"][write.ranking]
    if weaker := [name for name, auroc in aurocs if auroc and auroc["high"] < overall["low"]]:
        yield f"It ranks less well for {'; '.join(weaker)}."
    for name, own in classes:
        if own["recall"] and own["recall"]["high"] < 0.5:
            yield f"It misses most of {name}: its recall there is {write.estimate('recall', own['recall'])}."
    if unmeasured := [name for name, auroc in aurocs if not auroc]:
        yield f"There were too few to judge it for {'; '.join(unmeasured)}."
