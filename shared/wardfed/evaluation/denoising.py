"""From noised counts to those of one cohort that could exist, so that no two figures can contradict each other.

No count is negative, all parts agree on the size of each stratum, and the subgroups of a variable divide everyone's
counts among them, bin by bin.
"""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import brentq, isotonic_regression

from wardfed.evaluation.measurement import NOISE_IN_A_TOTAL, RECONSTRUCTION
from wardfed.metrics.histograms import CENTRES, Floats, Part
from wardfed.metrics.scores import auroc_of

_LEAST_UNRECORDED = 2.0  # Standard deviations. Fewer than this, and everyone is taken to be in some subgroup.
_MOST_TRIMMED = 1.0  # Standard deviations of a row's total.
# How the noise in a row's total is spread over the bins, on average.
_NOISE_OF_A_TOTAL = RECONSTRUCTION.sum(1) @ RECONSTRUCTION / NOISE_IN_A_TOTAL**2


def without_negatives(counts: Floats) -> Floats:
    """Returns the non-negative counts whose running totals, from the top, are nearest to those of `counts`.

    Cutting each count at zero would add up noise.
    """
    totals = counts[..., ::-1].cumsum(-1)
    if (counts < 0).any():
        whole = totals[..., -1:].clip(0)  # Kept, since the fit would end on the highest of the last totals.
        totals = np.apply_along_axis(lambda row: isotonic_regression(row).x, -1, totals).clip(0, whole)
    return np.diff(totals, prepend=0)[..., ::-1].clip(0)


def trimmed(counts: Floats, bottom: float, top: float) -> Floats:
    """Returns one row less so many examples at each end, up to a quarter, and scaled back to its total."""
    running = np.append(0, counts.cumsum())
    kept = np.diff(running.clip(min(bottom, running[-1] / 4), running[-1] - min(top, running[-1] / 4)))
    scaled: Floats = kept * running[-1] / max(kept.sum(), 1e-9)
    return scaled


class Denoiser:
    """Makes the noised counts of a task's histograms consistent with each other.

    Counts are … × rows × bins, with the rows of all parts one after another. `deviations` has the standard deviation of
    the noise for each row.
    """

    def __init__(self, parts: Sequence[Part]) -> None:
        rows = [part.rows for part in parts]
        self._strata, self._ends = np.concatenate([part.strata for part in parts]), np.cumsum(rows)[:-1]
        weights = np.sqrt(np.repeat([part.share for part in parts], rows))
        self._least_squares = np.linalg.pinv(self._strata * weights[:, None]) * weights

    def by_part(self, counts: Floats) -> list[Floats]:
        """Splits the rows into one array for each part."""
        return np.split(counts, self._ends, -2)

    def agreed(self, counts: Floats) -> Floats:
        """Returns counts whose parts agree on each stratum's size. They are still unbiased, but have less noise."""
        return self._resized(counts, self._sizes(counts))

    def of_everyone(self, counts: Floats, deviations: Floats) -> Floats:
        """Returns the denoised counts of all held-out examples together."""
        sizes = self._sizes(counts)
        return self._denoised(counts, adding_up_to(sizes, sizes.sum()), deviations)

    def of_levels(self, levels: Floats, deviations: Floats, everyone: Floats) -> Floats:
        """Returns the denoised counts of one variable's subgroups, which fit within the denoised `everyone`."""
        unrecorded = everyone - levels.sum(0)
        noise = NOISE_IN_A_TOTAL * np.linalg.norm(self._least_squares.sum(0) * deviations) * np.sqrt(len(levels) + 1)
        has_unrecorded = self._sizes(unrecorded).sum() > _LEAST_UNRECORDED * noise
        groups = np.concatenate([levels, unrecorded[None]]) if has_unrecorded else levels
        sizes = np.column_stack(list(map(adding_up_to, self._sizes(groups).T, self._sizes(everyone))))
        groups = np.stack([self._denoised(own, size, deviations) for own, size in zip(groups, sizes, strict=True)], 1)
        return np.stack(list(map(_moved_onto, groups, everyone)), 1)[: len(levels)]

    def _denoised(self, counts: Floats, sizes: Floats, deviations: Floats) -> Floats:
        parts = self.by_part(without_negatives(self._resized(counts, sizes)))
        most = _MOST_TRIMMED * NOISE_IN_A_TOTAL * deviations[:, None]
        return np.concatenate(list(map(_without_strays, parts, self.by_part(counts), self.by_part(most))))

    def _sizes(self, counts: Floats) -> Floats:
        sizes: Floats = counts.sum(-1) @ self._least_squares.T
        return sizes

    def _resized(self, counts: Floats, sizes: Floats) -> Floats:
        resized: Floats = counts + (sizes @ self._strata.T - counts.sum(-1))[..., None] * _NOISE_OF_A_TOTAL
        return resized


def _without_strays(part: Floats, noised: Floats, most: Floats) -> Floats:
    """Noise leaves a few examples in bins where there were none, which lowers AUROC and widens a spread of values.

    So the ends are trimmed, by `most` of each row or less, until that figure is the unbiased one of the noised counts.
    """
    if len(part) > 2 or not most.any() or not part.sum(-1).all():
        return part
    distances = abs(CENTRES - CENTRES[np.searchsorted(part[0].cumsum(), part[0].sum() / 2)])

    def figure(counts: Floats) -> float:
        return float(auroc_of(*counts) if len(counts) == 2 else -counts[0] @ distances / max(counts.sum(), 1e-9))

    def trimmed_by(share: float) -> Floats:
        ahead, back = max(share, 0) * most[:, 0], max(-share, 0) * most[:, 0]
        if len(part) == 1:
            return trimmed(part[0], ahead[0], ahead[0])[None]
        return np.stack([trimmed(part[0], back[0], ahead[0]), trimmed(part[1], ahead[1], back[1])])

    def gap(share: float) -> float:
        return figure(trimmed_by(share)) - figure(noised)

    if abs(gap(0)) < 1e-9:
        return part
    end = -np.sign(gap(0))
    return trimmed_by(brentq(gap, 0, end, xtol=1e-4) if gap(0) * gap(end) < 0 else end * (abs(gap(end)) < abs(gap(0))))


def adding_up_to(sizes: Floats, total: float) -> Floats:
    """Returns the nearest sizes that have this total, with none below zero."""
    excess = (np.sort(sizes)[::-1].cumsum() - max(total, 0)) / np.arange(1, len(sizes) + 1)
    nearest: Floats = (sizes - excess.max()).clip(0)
    return nearest


def _moved_onto(shares: Floats, whole: Floats) -> Floats:
    """Returns groups × bins that add up to `whole`, which has the same total. Every example keeps its rank."""
    ranks, own = np.append(0, shares.sum(0).cumsum()), np.pad(shares.cumsum(-1), ((0, 0), (1, 0)))
    moved: Floats = np.diff([np.interp(whole.cumsum(), ranks, one) for one in own], prepend=0).clip(0)
    return moved
