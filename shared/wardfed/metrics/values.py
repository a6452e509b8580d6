"""The errors of a regression, from its histograms, beside those of always giving the median."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wardfed import portable
from wardfed.metrics.histograms import PER_WIDTH, REACH, Floats, Histogram
from wardfed.metrics.scores import IN_LABEL_UNITS, IN_OWN_UNIT, Figures, auroc_of, share_of
from wardfed.metrics.smoothing import above, rising


class Scale(NamedTuple):
    """How a regression's labels lie in its histograms, which are of sides, errors, labels and perhaps sizes of error.

    The last is for labels that are learnt as logarithms. It has the root of each error in the label's own unit.
    """

    middle: float
    width: float  # Of the typical range, as it is learnt.
    largest_error: float  # The last bin of the sizes.

    def place_of(self, errors: Floats) -> Floats:
        """Returns where errors in the label's own unit lie among the sizes."""
        places: Floats = REACH * (2 * np.sqrt(abs(errors) / self.largest_error) - 1)
        return places

    def unlogged(self, values: Floats) -> Floats:
        """Returns the labels that these values stand for, where they are learnt as logarithms."""
        # A vector kernel could round by position, and so move one patient across a bin's edge for want of another.
        return portable.exp((self.middle + self.width / PER_WIDTH * values).clip(-300, 300))

    def figures(self, parts: Sequence[Histogram]) -> Figures:
        """Returns the figures. Leading axes may hold several draws."""
        sides, errors, labels, *sizes = parts
        median, squared = _median(labels), _mean(errors, errors.values**2)
        own, baseline = _mean(errors, abs(errors.values)), _mean(labels, abs(labels.values - median))
        learnt = own, np.sign(squared) * np.sqrt(abs(squared)), _mean(errors, errors.values), baseline, baseline - own
        figures = {name: one * self.width / PER_WIDTH for name, one in zip(IN_LABEL_UNITS, learnt, strict=True)}
        for part in sizes:  # Bins cut the model's errors off, so the median's are cut too.
            of_median = abs(self.unlogged(labels.values) - self.unlogged(median))
            own = _mean(part, self.largest_error * ((part.values / REACH + 1) / 2) ** 2)
            baseline = _mean(labels, of_median.clip(max=self.largest_error if part.width else np.inf))
            figures |= dict(zip(IN_OWN_UNIT, (own, baseline), strict=True))
        return {"auroc": auroc_of(*np.moveaxis(sides.counts, -2, 0)), **figures}

    def spread_of_gain(self, parts: Sequence[Histogram]) -> float:
        """Bounds the spread of one example's gain, which is at most its prediction's distance from the median."""
        sides, _, labels, *_ = parts
        return float(np.sqrt(_mean(sides, (sides.values - _median(labels)) ** 2))) * self.width / PER_WIDTH

    def shares_within(self, parts: Sequence[Histogram], like: Sequence[Histogram], limits: Floats) -> list[Floats]:
        """Returns the share of errors within each limit: the model's, and those of the median that `like` has.

        The limits are in the label's own unit if there are sizes, and otherwise as it is learnt.
        """
        _, errors, labels, *sizes = parts
        median, reach = _median(like[2]), limits * PER_WIDTH / self.width
        if not sizes:
            return [_between(errors, -reach, reach), _between(labels, median - reach, median + reach)]
        ends = (self.unlogged(median) + sign * limits for sign in (-1, 1))
        low, high = ((np.log(end.clip(1e-300)) - self.middle) * PER_WIDTH / self.width for end in ends)
        none = np.where(limits > 0, -2 * REACH, -REACH)
        return [_between(sizes[0], none, self.place_of(limits)), _between(labels, low, high)]


def _mean(histogram: Histogram, values: Floats) -> Floats:
    counts = histogram.counts.sum(-2)
    return share_of((counts * values).sum(-1), counts.sum(-1))


def _median(labels: Histogram) -> Floats:
    running = labels.counts[..., 0, :].cumsum(-1)
    median: Floats = labels.values[(running >= running[..., -1:] / 2).argmax(-1), None]
    return median


def _between(histogram: Histogram, low: Floats, high: Floats) -> Floats:
    counts = above(histogram, low, 2 * histogram.width) - above(histogram, high, 2 * histogram.width)
    return rising(share_of(counts[..., 0, :], histogram.counts.sum(-1)))
