"""Table 1's figures: shares, quartiles and standardised differences, with intervals for the noise.

A figure is None where the noise leaves too little of it.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from wardfed.analyses.description.counts import Counts, Sizes, interval
from wardfed.analyses.description.traits import Levels, Values
from wardfed.evaluation.intervals import Z95
from wardfed.metrics.histograms import Floats
from wardfed.reporting.exhibits import Interval

QUARTILES = {"median": 0.5, "lower_quartile": 0.25, "upper_quartile": 0.75}
_WIDEST_SHARE, _WIDEST_DIFFERENCE = 0.25, 0.75  # Half an interval's width.
_NEAR_CELLS = 7 * np.arange(-3, 4)  # The noise differs from cell to cell, so it is averaged around a quartile.

Row = dict[str, Any]


def of_levels(trait: Levels, counts: Counts) -> dict[str, Any]:
    """Returns each level's share of those who have a value, and the share of everyone who has none."""
    cells = np.eye(trait.cells)
    recorded = cells[: len(trait.levels)].sum(0)
    levels = [
        {"level": level, **_shares(counts, cell, recorded)} for level, cell in zip(trait.levels, cells, strict=False)
    ]
    return {"levels": levels, "missing": missing(counts) if trait.can_lack else None}


def missing(counts: Counts) -> Row:
    """Returns the share of everyone who is in the last cell."""
    everyone = np.ones(counts.coding.cells)
    return _shares(counts, (everyone.cumsum() == len(everyone)).astype(float), everyone)


def of_values(trait: Values, counts: Counts) -> dict[str, Row]:
    """Returns the quartiles. The median's row has the standardised difference of the values' ranks."""
    rows = {name: _row(counts.sizes, partial(_quantile, trait, counts, share)) for name, share in QUARTILES.items()}
    rows["median"]["differences"] = _differences(counts.sizes, partial(_difference_in_ranks, counts))
    return rows


def share_of_cohort(sizes: Sizes, group: Floats) -> Interval | None:
    """Returns a group's share of everyone."""
    everyone = sizes.fitted.sum()
    weights = (group - (share := group @ sizes.fitted / everyone)) / everyone
    return _share(share, weights @ sizes.raw, weights @ sizes.covariance @ weights)


def _row(sizes: Sizes, figure: Callable[[Floats], Interval | None]) -> Row:
    """Returns a figure overall and for each group, if there is anyone of whom it could be told."""
    columns = np.vstack([np.ones(len(sizes.raw)), np.eye(len(sizes.raw))])
    overall, *groups = (figure(column) if sizes.is_clear(column) else None for column in columns)
    return {"overall": overall, "groups": groups}


def _differences(sizes: Sizes, difference: Callable[[Floats, Floats], Interval | None]) -> list[Interval | None]:
    """Returns the difference of each later group from the first."""
    first, *others = np.eye(len(sizes.raw))
    return [difference(first, other) if sizes.is_clear(first) and sizes.is_clear(other) else None for other in others]


def _shares(counts: Counts, part: Floats, whole: Floats) -> Row:
    sizes = counts.within(whole)

    def linearised(groups: Floats) -> tuple[float, Floats]:
        size = groups @ sizes.fitted
        share = float(np.clip(groups @ counts.fitted @ part / size, 0, 1))
        return share, (part - share * whole) / size

    def share_in(groups: Floats) -> Interval | None:
        share, weights = linearised(groups)
        return _share(share, float(groups @ counts.raw @ weights), float(counts.variance(groups, weights)))

    def difference(first: Floats, other: Floats) -> Interval | None:
        pair = linearised(first), linearised(other)
        shares, weights = [share for share, _ in pair], [own for _, own in pair]
        if (spread := float(np.mean([share * (1 - share) for share in shares]))) < 1e-9:
            return None
        gap = shares[1] - shares[0]
        slopes = [(sign - gap * (1 - 2 * one) / (4 * spread)) for sign, one in zip((-1, 1), shares, strict=True)]
        gradients = [slope * own / spread**0.5 for slope, own in zip(slopes, weights, strict=True)]
        return _difference(counts, gap / spread**0.5, (first, other), gradients)

    return _row(sizes, share_in) | {"differences": _differences(sizes, difference)}


def _share(share: float, correction: float, variance: float) -> Interval | None:
    return interval(share, share + correction, variance, 0, 1) if Z95**2 * variance <= _WIDEST_SHARE**2 else None


def _quantile(trait: Values, counts: Counts, share: float, groups: Floats) -> Interval | None:
    """The interval has every cell at which the share below could be the one that is sought."""
    below = np.cumsum(groups @ counts.fitted)
    size, last = below[-1], len(trait.points) - 1

    def cell_at(count: float) -> int:
        return min(int(np.searchsorted(below, count - 1e-9 * size)), last)

    cell = cell_at(share * size)
    steps = np.arange(len(below)) <= (cell + _NEAR_CELLS).clip(0, last)[:, None]
    margin = Z95 * counts.variance(groups, steps.astype(np.float64) - share).mean() ** 0.5
    low, high = cell_at(share * size - margin), cell_at(share * size + margin)
    if margin >= min(share, 1 - share) * size or (trait.is_open and (low == 0 or high == last)):
        return None
    borders = trait.borders
    return {"estimate": float(trait.points[cell]), "low": float(borders[low]), "high": float(borders[high + 1])}


def _difference_in_ranks(counts: Counts, first: Floats, other: Floats) -> Interval | None:
    """Ranks run from 0 to 1 within the two groups. Their means differ by the Mann-Whitney statistic, less a half."""
    pair = np.array([first, other]) @ counts.fitted
    sizes = pair.sum(1)
    shares = pair / sizes[:, None]
    own_ranks = shares.cumsum(1) - shares / 2
    ranks = sizes @ own_ranks / sizes.sum()
    means = shares @ ranks
    if (spread := float(np.mean(shares @ np.square(ranks) - np.square(means)))) < 1e-9:
        return None
    gap = float(means[1] - means[0])
    # The ranks' total variance is fixed, so the spread within the groups falls as the gap grows.
    slope = (1 + sizes.prod() / sizes.sum() ** 2 * gap**2 / spread) / spread**0.5
    gradients = [slope * (0.5 - gap - own_ranks[1]) / sizes[0], slope * (own_ranks[0] - 0.5 - gap) / sizes[1]]
    return _difference(counts, gap / spread**0.5, (first, other), gradients)


def _difference(
    counts: Counts, estimate: float, groups: Sequence[Floats], gradients: Sequence[Floats]
) -> Interval | None:
    """Returns a difference's interval by the delta method, from its gradient in each of the two groups' counts."""
    terms = list(zip(groups, gradients, strict=True))
    variance = sum(float(counts.covariance(*one, *other)) for one in terms for other in terms)
    unbiased = estimate + sum(float(group @ counts.raw @ gradient) for group, gradient in terms)
    return (
        interval(estimate, unbiased, variance, -np.inf, np.inf) if Z95**2 * variance <= _WIDEST_DIFFERENCE**2 else None
    )
