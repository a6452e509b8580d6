"""The risks at which someone might act, and what a model gains there over treating all or none."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import logit

from wardfed.evaluation.intervals import Interval
from wardfed.metrics.histograms import Histogram
from wardfed.metrics.risks import figures_at
from wardfed.study.schema import Study

_SMALL_PERCENTS = np.array([0.1, 0.15, 0.2, 0.3, 0.5, 0.7, 1, 1.5, 2, 3, 4, 5, 6, 8, 10, 12])
_ROUND_RISKS = (np.r_[_SMALL_PERCENTS, 15:90:5, 100 - _SMALL_PERCENTS[::-1]] / 100).round(4)


def thresholds_for(study: Study, risks: Histogram) -> list[float]:
    """Returns the study's thresholds, or else round ones near the prevalence, half its odds and twice its odds."""
    negatives, positives = risks.counts.sum(-1) + 0.5
    wanted = np.log(positives / negatives * np.array([0.5, 1, 2]))
    nearest = _ROUND_RISKS[abs(np.subtract.outer(wanted, logit(_ROUND_RISKS))).argmin(1)]
    return sorted(set(study.evaluation.thresholds or nearest.tolist()))


def intervals_at(
    threshold: float, risks: Sequence[Histogram], interval_of: Callable[..., Interval]
) -> dict[str, Interval]:
    """Returns the figures at a threshold. `interval_of` is given a figure's value in each of the histograms `risks`.

    The gain is over the better of treating all and treating none, so it is the lesser of two leads. Its ends are the
    lesser ends, since a bootstrap of a minimum is biased where the two are close.
    """
    figures = [figures_at(one, threshold) for one in risks]
    intervals = {name: interval_of(*(one[name] for one in figures)) for name in figures[0]}
    over_all = interval_of(*(one["net_benefit"] - one["net_benefit_of_all"] for one in figures))
    return intervals | {"net_benefit_gain": Interval(*map(min, over_all, intervals["net_benefit"]))}
