"""Concordance and calibration for times to an event: exactly from labels, and approximately from a histogram.

Labels, scores and a histogram's rows are those of `survival_curves`. Functions of histograms take any number of them at
once, on leading axes.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit

from wardfed.metrics.histograms import Floats, Histogram
from wardfed.metrics.scores import Figures, band_starts, share_of
from wardfed.metrics.survival_curves import risks_of, survival_curve

_BANDS = 4
_LEAST_AT_THE_HORIZON, _LEAST_RISK = 5, 1e-6
_MOST_EXTRA_WEIGHT = 1.0


def gehan_scores(totals: Floats) -> Floats:
    """Returns, for each row, how many are known to outlast one of its examples, less how many it outlasts."""
    order = _comparable(len(totals))
    scores: Floats = (order - order.T) @ totals
    return scores


def figures_of_times(histogram: Histogram) -> Figures:
    """Returns the concordance, and the mean predicted risk beside the Kaplan-Meier risk."""
    everyone = histogram.counts.sum(-2)
    predicted = share_of(everyone @ risks_of(histogram.values), everyone.sum(-1))
    observed = 1 - survival_curve(histogram.counts.sum(-1))[..., -1]
    return {"concordance": concordance_of(histogram.counts), **_calibration(predicted, observed)}


def bands_of_times(histogram: Histogram, like: Histogram | None = None) -> tuple[Floats, Floats, Floats]:
    """Returns the examples in each band of risk, and their events as predicted and by Kaplan-Meier.

    The bands hold about equal numbers of the examples in `like`, which by default is the histogram itself.
    """
    starts = band_starts(like or histogram, _BANDS)
    totals = np.add.reduceat(histogram.counts, starts, -1).swapaxes(-1, -2)
    expected = np.add.reduceat(histogram.counts.sum(-2) * risks_of(histogram.values), starts, -1)
    return totals.sum(-1), expected, totals.sum(-1) * (1 - survival_curve(totals)[..., -1])


def risks_at_horizon(histogram: Histogram) -> Histogram | None:
    """Returns a histogram of outcome by the horizon × logit of the risk, or None if too few reached the horizon.

    Those whose outcome is known stand in for the censored, by the inverse of the chance of being followed so long.
    """
    totals = histogram.counts.sum(-1)
    if totals[..., -1].mean() < _LEAST_AT_THE_HORIZON:
        return None
    shares = -np.diff(survival_curve(totals), prepend=1, append=0)
    weights = share_of(shares * totals.sum(-1, keepdims=True), totals[..., ::2])
    known = histogram.counts[..., ::2, :] * weights[..., None]
    logits = logit(risks_of(histogram.values).clip(_LEAST_RISK, 1 - _LEAST_RISK))
    return histogram._replace(values=logits, counts=np.stack([known[..., -1, :], known[..., :-1, :].sum(-2)], -2))


def exact_figures_of_times(scores: Floats, labels: NDArray[np.floating]) -> Figures:
    """Returns the same figures as `figures_of_times` from ungrouped times, or none if no pair can be compared.

    The concordance is Harrell's. There is no observed risk if follow-up stops short of the horizon.
    """
    times, turn = np.unique(abs(labels), return_inverse=True)
    is_event = labels > 0
    ahead, pairs = _ordered_pairs(2 * turn + ~is_event, is_event, np.unique(scores, return_inverse=True)[1])
    if not pairs:
        return {}
    at_risk = np.bincount(turn)[::-1].cumsum()[::-1]
    surviving, predicted = np.prod(1 - np.bincount(turn, is_event) / at_risk), risks_of(scores).mean()
    is_known = times[-1] >= 1 or surviving == 0
    risks = _calibration(predicted, 1 - surviving) if is_known else {"mean_risk": predicted}
    return {"concordance": np.array(ahead / pairs), **risks}


def _calibration(predicted: Floats, observed: Floats) -> Figures:
    return {"mean_risk": predicted, "observed_risk": observed, "excess_risk": predicted - observed}


def _comparable(rows: int) -> Floats:
    """Returns the share of pairs, from two different rows, in which the first row's example has the event first."""
    order = np.triu(np.ones((rows, rows)), 1) - np.eye(rows, k=1) / 2
    order[1::2] = 0
    return order


def concordance_of(counts: Floats) -> Floats:
    """Returns the concordance from … × rows × bins."""
    totals, order = counts.sum(-1), _comparable(counts.shape[-2])
    ranks = counts.cumsum(-1) - counts / 2 - totals[..., None] / 2
    leads = counts @ ranks.swapaxes(-1, -2)  # Row × row: the pairs with the first scored higher, less half of all.
    # Two events in one interval have an order that is not counted. They lie a third as far apart as those of
    # neighbouring intervals, so they are taken to be told apart a third as well.
    events = totals[..., :-1:2]
    within, borders = events**2 / 2, np.eye(events.shape[-1])[:, :-1] + np.eye(events.shape[-1])[:, 1:]
    extra = share_of(within @ (borders / borders.sum(1, keepdims=True)) / 3, events[..., :-1] * events[..., 1:])
    neighbours = np.diagonal(leads[..., :-1:2, :-1:2], 1, -2, -1) * extra.clip(0, _MOST_EXTRA_WEIGHT)
    lead = (leads * order).sum((-2, -1)) + neighbours.sum(-1)
    return 0.5 + share_of(lead, ((totals @ order) * totals).sum(-1) + within.sum(-1))


def _ordered_pairs(turns: NDArray[np.intp], is_event: NDArray[np.bool_], ranks: NDArray[np.intp]) -> tuple[float, int]:
    """Counts the pairs of an event and a later turn: those in which the event ranks higher, and all. A tie counts half.

    Each pair is counted at the highest bit in which its turns differ, which takes one sort for each bit.
    """
    ahead, pairs, span = 0.0, 0, len(ranks)
    for bit in range(int(turns.max(initial=0)).bit_length()):
        block, is_later = (turns >> (bit + 1)) * span, (turns >> bit) % 2 == 1
        later, is_first = np.sort((block + ranks)[is_later]), is_event & ~is_later
        start, below, up_to, end = (
            later.searchsorted((block + offset)[is_first]) for offset in (0, ranks, ranks + 1, span)
        )
        ahead += float(((below + up_to) / 2 - start).sum())
        pairs += int((end - start).sum())
    return ahead, pairs
