"""Counts above a cut, smoothed over neighbouring values, from which curves are drawn."""

import numpy as np
from scipy.special import ndtr

from wardfed.metrics.histograms import Floats, Histogram
from wardfed.metrics.scores import share_of

_BANDWIDTH = 1.8  # Times the spread within a row, over the fifth root of the count.


def bandwidth_of(histogram: Histogram) -> float:
    """Returns how far to smooth one histogram that has no negative counts."""
    counts, values = histogram.counts, histogram.values
    gaps = values - share_of(counts @ values, counts.sum(-1))[:, None]
    spread = np.sqrt(share_of((counts * gaps**2).sum(), counts.sum()))
    return max(float(_BANDWIDTH * spread / (counts.sum() + 1) ** 0.2), 0.6 * histogram.width, 1e-6)


def above(histogram: Histogram, cuts: Floats, bandwidth: float) -> Floats:
    """Returns … × rows × cuts: about how many lie above each cut.

    A plain Gaussian kernel would spread each row out, and so make a model look worse. This one adds no variance.
    """
    gaps = np.subtract.outer(histogram.values, cuts) / bandwidth
    counts: Floats = histogram.counts @ (2 * ndtr(gaps) - ndtr(gaps / np.sqrt(2)))
    return counts


def rising(values: Floats) -> Floats:
    """Returns values near these that never fall along the last axis."""
    from_the_end = np.minimum.accumulate(values[..., ::-1], -1)[..., ::-1]
    middle: Floats = (np.maximum.accumulate(values, -1) + from_the_end) / 2
    return middle
