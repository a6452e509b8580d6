"""The plots of a private evaluation."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from wardfed.reporting.exhibits import Axis, Dot, Line, Plot
from wardfed.reporting.notation import WITHHELD, Notation

_GAIN = "net_benefit_gain"
Curve = Sequence[Sequence[float]]  # Across, estimate, low and high.


def plots_of(group: Mapping[str, Any], write: Notation) -> Iterator[Plot]:
    """Yields a plot for each curve of an evaluation, or of one of its classes, that is not withheld."""
    curves, figures, in_sample = group.get("curves") or {}, group["figures"], bool(group.get("in_sample"))
    smooth = curves.get("smooth", {})
    if smooth.get("decision") and any(one["figures"] for one in group["thresholds"]):
        yield _decision(smooth["decision"], group["thresholds"], write)
    if smooth.get("roc") and figures["auroc"]:
        yield _roc(smooth["roc"], figures, write)
    if smooth.get("precision_recall") and figures["auprc"] and figures["prevalence"]:
        yield _precision_recall(smooth["precision_recall"], figures, "threshold" in group, write)
    if curves.get("calibration"):
        yield _calibration(curves["calibration"], smooth.get("calibration", []), in_sample, write)
    if smooth.get("errors") and smooth.get("baseline_errors"):
        yield _errors(smooth["errors"], smooth["baseline_errors"], figures, write)


def _line(curve: Curve, label: str = "") -> Line:
    return Line(
        [(at, estimate) for at, estimate, _, _ in curve], label, [(at, low, high) for at, _, low, high in curve]
    )


def _shares(title: str, top: float = 1) -> Axis:
    return Axis.over(title, 0, top, ".0%" if top > 0.025 else ".1%")


def _decision(curve: Curve, thresholds: Sequence[Mapping[str, Any]], write: Notation) -> Plot:
    known = [(one["threshold"], one["figures"]) for one in thresholds if one["figures"]]
    prevalence = known[0][0] + (1 - known[0][0]) * known[0][1]["net_benefit_of_all"]["estimate"]
    top = max(prevalence, *(high for *_, high in curve))
    across, up = _shares("Threshold", curve[-1][0]), Axis.over("Net benefit", 0, top)
    up = up._replace(low=-up.high / 5)
    last = min((prevalence - up.low) / (1 - up.low), across.high, 0.999)  # Where treating all leaves the plot.
    of_all = [(risk, (prevalence - risk) / (1 - risk)) for risk in (last * step / 30 for step in range(31))]
    return Plot(
        "decision",
        "Decision curve",
        "The model is worth acting on at the thresholds where it lies above both other lines.",
        " ".join(
            f"At {write.threshold(risk)}, its gain over treating all or none is {write.in_full(_GAIN, own[_GAIN])}."
            for risk, own in known
            if own[_GAIN]
        ),
        across,
        up,
        [
            _line(curve, "The model"),
            Line(of_all, "Treating all", is_reference=True),
            Line([(0, 0), (across.high, 0)], "Treating none", is_reference=True),
        ],
    )


def _errors(own: Curve, of_median: Curve, figures: Mapping[str, Any], write: Notation) -> Plot:
    name = "mean_absolute_error_in_unit" if write.task.error_limit else "mean_absolute_error"
    across = Axis.over(f"Error, in {write.unit}", 0, own[-1][0])
    if write.task.errors_are_factors and not write.task.error_limit:
        ticks = [(value, write.number(name, value)) for value, _ in across.ticks]
        across = across._replace(title="Error, as a factor", ticks=ticks)
    return Plot(
        "errors",
        "Size of the errors",
        f"The share of {write.example}s whose prediction is off by no more than this. The higher curve is the better.",
        f"{write.title(name)}: {write.in_full(name, figures[name]) if figures[name] else WITHHELD}.",
        across,
        _shares(f"{write.example.capitalize()}s within it"),
        [_line(own, "The model"), _line(of_median, "Always the median")],
    )


def _roc(curve: Curve, figures: Mapping[str, Any], write: Notation) -> Plot:
    area = f"AUROC {write.in_full('auroc', figures['auroc'])}."
    lines = [Line([(0, 0), (1, 1)], is_reference=True), _line(curve)]
    axes = _shares("False-positive rate"), _shares("Recall (sensitivity)")
    return Plot("roc", "ROC curve", f"{area} The dashed line is chance.", area, *axes, lines)


def _precision_recall(curve: Curve, figures: Mapping[str, Any], has_threshold: bool, write: Notation) -> Plot:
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
        [Line([(end, share["estimate"]) for end in (0, 1)], band=band, is_reference=True), _line(curve)],
        [Dot(figures["recall"], figures["precision"])] if is_marked else [],
    )


def _calibration(bands: Sequence[Mapping[str, Any]], curve: Curve, in_sample: bool, write: Notation) -> Plot:
    """The axes are no wider than the bands need, so that a rare outcome's do not crowd into one corner."""
    ends = [max(band["predicted"], band["observed"]["high"]) for band in bands]
    top = max(0.02, *ends, *(max(at, estimate) for at, estimate, _, _ in curve))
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
        [Line([(0, 0), (across.high, across.high)], is_reference=True), *[_line(curve)] * bool(curve)],
        [Dot(band["predicted"], band["observed"]) for band in bands],
    )
