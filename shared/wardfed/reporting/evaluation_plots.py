"""The plots of a private evaluation."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from wardfed.reporting.exhibits import Axis, Dot, Line, Plot
from wardfed.reporting.notation import Notation


def plots_of(group: Mapping[str, Any], write: Notation) -> Iterator[Plot]:
    """Yields a plot for each curve of an evaluation, or of one of its classes, that is not withheld."""
    curves, figures, in_sample = group.get("curves") or {}, group["figures"], bool(group.get("in_sample"))
    if curves.get("roc"):
        yield _roc(curves["roc"], figures, write)
    if curves.get("precision_recall"):
        yield _precision_recall(curves["precision_recall"], figures, "threshold" in group, write)
    if curves.get("calibration"):
        yield _calibration(curves["calibration"], in_sample, write)


def _shares(title: str, top: float = 1) -> Axis:
    return Axis.over(title, 0, top, ".0%")


def _roc(points: Sequence[Any], figures: Mapping[str, Any], write: Notation) -> Plot:
    area = f"AUROC {write.in_full('auroc', figures['auroc'])}."
    lines = [Line([(0, 0), (1, 1)], is_reference=True), Line(points)]
    axes = _shares("False-positive rate"), _shares("Recall")
    return Plot("roc", "ROC curve", f"{area} The dashed line is chance.", area, *axes, lines)


def _precision_recall(points: Sequence[Any], figures: Mapping[str, Any], has_threshold: bool, write: Notation) -> Plot:
    share, is_marked = figures["prevalence"], has_threshold and figures["recall"] and figures["precision"]
    chance = f"chance: the prevalence of {write.estimate('prevalence', share)}"
    band = [(end, share["low"], share["high"]) for end in (0, 1)]
    return Plot(
        "precision-recall",
        "Precision and recall",
        f"The dashed line is {chance}." + " The dot is the model's own threshold." * bool(is_marked),
        f"AUPRC {write.in_full('auprc', figures['auprc'])}, against {chance}.",
        _shares("Recall"),
        _shares("Precision"),
        [Line([(end, share["estimate"]) for end in (0, 1)], band=band, is_reference=True), Line(points)],
        [Dot(figures["recall"], figures["precision"])] if is_marked else [],
    )


def _calibration(bands: Sequence[Mapping[str, Any]], in_sample: bool, write: Notation) -> Plot:
    """The axes are no wider than the bands need, so that a rare outcome's do not crowd into one corner."""
    top = max(0.05, *(max(band["predicted"], band["observed"]["high"]) for band in bands))
    across = _shares("Predicted risk", top)
    return Plot(
        "calibration",
        "Calibration" + ", in-sample" * in_sample,
        "Each dot is a band of risk, with its 95% interval. On the dashed line, risks come true.",
        " ".join(
            f"Predicted {write.number('risk', band['predicted'])}, observed {write.in_full('risk', band['observed'])}."
            for band in bands
        ),
        across,
        _shares(write.title("observed_risk") if write.task.follow_up else "Observed rate", top),
        [Line([(0, 0), (across.high, across.high)], is_reference=True)],
        [Dot(band["predicted"], band["observed"]) for band in bands],
    )
