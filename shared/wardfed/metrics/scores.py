"""Scores from histograms. Each function takes any number of them at once, on leading axes.

Those of a noised histogram are not cut at 0 or 1, so that their spread shows how little they may say.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from wardfed.metrics.histograms import Floats, Histogram, class_values

Figures = dict[str, Floats]

# A regression's errors on the scale on which it is learnt, and, where that is a logarithm, in the label's own unit.
IN_LABEL_UNITS = ("mean_absolute_error", "root_mean_squared_error", "bias", "baseline_absolute_error", "error_gain")
IN_OWN_UNIT = ("mean_absolute_error_in_unit", "baseline_absolute_error_in_unit")
_EXACT_BANDS, _BINNED_BANDS = 10, 5
_LEAST_FLAGGED, _LEAST_FLAGGED_PER_POSITIVE = 15, 0.08


def macro_figures(parts: Sequence[Histogram], classes: Sequence[int]) -> Figures:
    """Returns means over `classes`. One that has no examples, or none beyond the noise, has no figures."""
    by_class = [figures_of_class(parts, one) for one in classes]
    confusion = _confusion(parts)
    everyone, right, commonest = confusion.sum((-2, -1)), np.trace(confusion, 0, -2, -1), confusion.sum(-1).max(-1)
    return {
        **{name: np.mean([one[name] for one in by_class], 0) for name in by_class[0] if name != "prevalence"},
        "accuracy": share_of(right, everyone),
        "majority_accuracy": share_of(commonest, everyone),
        "accuracy_gain": share_of(right - commonest, everyone),
    }


def figures_of_class(parts: Sequence[Histogram], one: int) -> Figures:
    """Returns the figures of the class at position `one`, against the rest."""
    confusion = _confusion(parts)
    right, actual = confusion[..., one, one], confusion[..., one, :].sum(-1)
    return {
        **_ranking(parts[one]),
        **_decisions(right, confusion[..., :, one].sum(-1), actual),
        "prevalence": share_of(actual, confusion.sum((-2, -1))),
    }


def auroc_of(negatives: Floats, positives: Floats) -> Floats:
    """Returns the AUROC from counts at rising scores. A tie counts half."""
    ordered_pairs = (positives * (negatives.cumsum(-1) - negatives / 2)).sum(-1)
    return share_of(ordered_pairs, positives.sum(-1) * negatives.sum(-1))


def flagged_from_top(histogram: Histogram) -> tuple[Floats, Floats]:
    """Returns the negatives and the positives at or above each value, from the highest down."""
    totals = histogram.counts[..., ::-1].cumsum(-1)
    return totals[..., 0, :], totals[..., 1, :]


def band_starts(histogram: Histogram, count: int) -> NDArray[np.intp]:
    """Returns the first column of each of up to `count` bands that hold about equal numbers of examples."""
    usual = histogram.counts.reshape(-1, len(histogram.values)).sum(0)
    band = (count * share_of(usual.cumsum() - usual / 2, usual.sum())).astype(int).clip(0, count - 1)
    return np.flatnonzero(np.diff(np.maximum.accumulate(band), prepend=-1))


def calibration_bands(histogram: Histogram, like: Histogram | None = None) -> tuple[Floats, Floats, Floats]:
    """Returns the examples, expected positives and observed positives in each band of risk.

    The bands hold about equal numbers of the examples in `like`, which by default is the histogram itself.
    """
    starts = band_starts(like or histogram, _BINNED_BANDS if histogram.width else _EXACT_BANDS)
    everyone = histogram.counts.sum(-2)
    parts = everyone, everyone * expit(histogram.values), histogram.counts[..., 1, :]
    examples, expected, observed = (np.add.reduceat(part, starts, -1) for part in parts)
    return examples, expected, observed


def flagged_at(histogram: Histogram, threshold: float) -> Floats:
    """Returns each row's count of risks at `threshold` or above, in a histogram of logits."""
    above = histogram.values - logit(threshold)
    if not histogram.width:
        exactly: Floats = histogram.counts @ (above >= 0)
        return exactly
    # A cut that is two bins wide takes in less noise.
    cut = np.gradient(histogram.values).clip(1e-9) * (2 if histogram.is_noised else 1)
    flagged: Floats = histogram.counts @ (above / cut + 0.5).clip(0, 1)
    return flagged


def figures_of_risks(histogram: Histogram, threshold: float) -> Figures:
    """Returns the figures of a histogram of outcome × logit."""
    (wrong, right), (negatives, positives) = (
        np.moveaxis(totals, -1, 0) for totals in (flagged_at(histogram, threshold), histogram.counts.sum(-1))
    )
    everyone = negatives + positives
    _, expected, observed = calibration_bands(histogram)
    return {
        **_ranking(histogram),
        **_decisions(right, right + wrong, positives),
        "accuracy": share_of(right + negatives - wrong, everyone),
        "majority_accuracy": share_of(np.maximum(negatives, positives), everyone),
        "prevalence": share_of(positives, everyone),
        "mean_risk": share_of(expected.sum(-1), everyone),
        "calibration_error": share_of(abs(expected - observed).sum(-1), everyone),
    }


def _ranking(histogram: Histogram) -> Figures:
    negatives, positives = np.moveaxis(histogram.counts, -2, 0)
    return {
        "auroc": auroc_of(negatives, positives),
        "auprc": share_of((positives[..., ::-1] * _precisions(histogram)).sum(-1), positives.sum(-1)),
    }


def _precisions(histogram: Histogram) -> Floats:
    """Returns the precision at each value, from the highest down."""
    wrong, right = flagged_from_top(histogram)
    flagged = right + wrong
    if not histogram.width:
        return share_of(right, flagged)
    if not histogram.is_noised:  # A bin's examples are flagged one by one, so this is halfway through it.
        own = histogram.counts[..., ::-1]
        return share_of(right - own[..., 1, :] / 2, flagged - own.sum(-2) / 2)
    # At the very top there is more noise than patients, so it takes the first precision that can be trusted.
    precisions = right / flagged.clip(1)
    is_thin = flagged < np.maximum(_LEAST_FLAGGED, _LEAST_FLAGGED_PER_POSITIVE * right[..., -1:])
    bins = np.arange(len(histogram.values))
    first = np.minimum((is_thin * (bins + 1)).max(-1, keepdims=True), bins[-1])
    before, after = (np.take_along_axis(precisions, np.maximum(at, first), -1) for at in (bins - 1, bins))
    middles: Floats = (before + after) / 2
    return middles


def _decisions(right: Floats, flagged: Floats, actual: Floats) -> Figures:
    return {
        "precision": share_of(right, flagged),
        "recall": share_of(right, actual),
        "f1": share_of(2 * right, flagged + actual),
    }


def _confusion(parts: Sequence[Histogram]) -> Floats:
    values, counts = parts[-1].values, parts[-1].counts
    classes = len(parts) - 1
    confusion: Floats = counts @ np.column_stack(
        [np.interp(values, class_values(classes), one) for one in np.eye(classes)]
    )
    return confusion


def share_of(part: Floats, whole: Floats) -> Floats:
    """Returns part / whole, or 0 where the whole is 0."""
    is_something = abs(whole) > 1e-9
    return np.where(is_something, part / np.where(is_something, whole, 1), 0)
