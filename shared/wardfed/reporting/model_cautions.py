"""What a reader should know of a model beside the verdict on it."""

from collections.abc import Iterator, Mapping
from typing import Any

from wardfed.metrics.scores import IN_OWN_UNIT
from wardfed.reporting.notation import Notation, competing_risk_caution

_FAIR_SLOPES, _FAIR_INTERCEPT = (0.9, 1.1), 0.1  # A whole interval must lie beyond them.


def classes_left_out(found: Mapping[str, Any]) -> str:
    """Returns a warning if the macro figures lack any class, or else "". The rare classes are usually the hard ones."""
    missing = [one["class"] for one in found.get("classes", []) if not one["figures"]]
    if not missing:
        return ""
    return (
        f"There are too few examples to judge it for {'; '.join(f'class {name}' for name in missing)}. "
        "The macro figures are means over the other classes, which may flatter the model."
    )


def on_any_model(write: Notation) -> Iterator[str]:
    """Yields the cautions that follow from the study alone."""
    yield from filter(None, [write.modality.interval_caution, competing_risk_caution(write.task)])


def on_unproven_model(evaluation: Mapping[str, Any], write: Notation) -> Iterator[str]:
    """Yields cautions for a model that may be no better than chance. If an outcome is rare, its accuracy looks fine."""
    figures = evaluation["figures"]
    accuracy, recall, majority = map(figures.get, ("accuracy", "recall", "majority_accuracy"))
    if accuracy and majority and accuracy["low"] <= majority["high"]:
        own = write.estimate("accuracy", accuracy) + " in-sample" * ("accuracy" in evaluation["in_sample"])
        at = f"of {write.estimate('recall', recall)}" if recall else "that is not known"
        yield (
            f"Read nothing into its accuracy, {own} at a {write.name('recall')} {at}: always giving the commonest "
            f"outcome scores {write.estimate('accuracy', majority)}."
        )
    if left_out := classes_left_out(evaluation):
        yield left_out


def on_proven_model(evaluation: Mapping[str, Any], write: Notation) -> Iterator[str]:
    """Yields the weak points of a model that is better than chance."""
    for one in evaluation.get("thresholds", []):
        if (gain := (one["figures"] or {}).get("net_benefit_gain")) and gain["high"] < 0:
            yield f"At a threshold of {write.threshold(one['threshold'])}, it does worse than treating all or none."
    own, median = map(evaluation["figures"].get, IN_OWN_UNIT)
    if own and median and own["low"] > median["high"]:
        yield f"In {write.unit}, its errors are larger than those of always giving the median."
    yield from _on_calibration(evaluation, write)
    yield from _on_groups(evaluation, write)
    if left_out := classes_left_out(evaluation):
        yield left_out


def _on_calibration(evaluation: Mapping[str, Any], write: Notation) -> Iterator[str]:
    names = "calibration_slope", "calibration_intercept", "calibration_error", "excess_risk"
    slope, intercept, error, excess = map(evaluation["figures"].get, names)
    if slope and (slope["high"] < _FAIR_SLOPES[0] or slope["low"] > _FAIR_SLOPES[1]):
        how = "too extreme" if slope["high"] < 1 else "too close together"
        yield f"Its risks are {how}: the calibration slope is {write.in_full(names[0], slope)}, where 1 is right."
    if excess and not excess["low"] <= 0 <= excess["high"]:
        side = "high" if excess["low"] > 0 else "low"
        yield f"Its risks run {side}: against Kaplan-Meier, their mean is {write.in_full('excess_risk', excess)}."
    elif intercept and max(intercept["low"], -intercept["high"]) > _FAIR_INTERCEPT:
        side = "low" if intercept["low"] > 0 else "high"
        yield f"Its risks run {side}: the calibration intercept is {write.in_full(names[1], intercept)}."
    elif error and error["low"] > evaluation["calibration_error_from_noise"]:
        yield "Its predicted risks stray further from the observed rates than noise explains."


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
