"""All of a study's histograms as one vector, in which no patient weighs more than 1.

Figures are smooth sums over many bins, in which plain bins would pile their noise up. So each bin stands for a unit
vector that overlaps with those of the bins around it, and the counts are worked out again from the noised total.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wardfed.evaluation.subgroups import level_names, levels_of
from wardfed.metrics.histograms import BIN_WIDTH, BINS, CENTRES, REACH, Floats, Histogram, Places
from wardfed.models.inputs import Examples
from wardfed.study.schema import Study

_OVERALL_SHARE = 0.6  # Of the budget, where there are subgroups.
_OVERLAP_LOGITS = 3.5  # Longer suits AUROC, and shorter the figures at a threshold.

# The strategy of a matrix mechanism, with a row for each bin.
_STRATEGY = np.linalg.cholesky(np.exp(-abs(np.subtract.outer(CENTRES, CENTRES)) / _OVERLAP_LOGITS))
RECONSTRUCTION = np.linalg.inv(_STRATEGY)
NOISE_IN_A_TOTAL = float(np.linalg.norm(RECONSTRUCTION.sum(1)))  # Of a row, for a deviation of 1 on each measurement.


class Group(NamedTuple):
    """Everyone, or one subgroup, with the share of the budget that its histograms get."""

    variable: str | None  # None for everyone.
    level: str
    share: float


class NoisedHistogram(NamedTuple):
    """One of a task's histograms for one group, with what is needed to judge its noise."""

    histogram: Histogram
    deviations: Floats  # For each row, the noise on each measurement, in examples.
    most_per_patient: Floats  # For each row.


class Counted(NamedTuple):
    """Which examples have an output and a label, and for each of those its places, its patient and its weight."""

    is_usable: NDArray[np.bool_]
    places: list[Places]
    patients: NDArray[np.intp]
    weights: Floats


def bins_of(values: Floats) -> NDArray[np.intp]:
    """Returns the bin of each finite value."""
    return ((values + REACH) / BIN_WIDTH).clip(0, BINS - 1).astype(np.intp)


class Measurement:
    """Encodes a study's evaluation histograms as one vector for the private sum, and decodes the noised total."""

    def __init__(self, study: Study) -> None:
        self._study, self._parts, subgroups = study, study.task.parts(), study.evaluation.subgroups
        self.groups = [Group(None, "", _OVERALL_SHARE if subgroups else 1.0)] + [
            Group(variable, level, (1 - _OVERALL_SHARE) / len(subgroups))
            for variable in subgroups
            for level in level_names(study, variable)
        ]
        self._first_rows = np.cumsum([0, *(part.rows for part in self._parts)])
        self._caps = np.full(self._first_rows[-1], float(study.most_scored_examples))
        if study.task.gives_risk:
            self._caps[1] = study.evaluation.most_positives or self._caps[1]
        row_shares = np.repeat([part.share for part in self._parts], [part.rows for part in self._parts])
        self._scales = np.sqrt(np.outer([group.share for group in self.groups], row_shares)) / self._caps
        self.length = self._scales.size * BINS

    @property
    def work_per_row(self) -> int:
        """The values gone through for one example: each part for each variable, and each class against the rest."""
        study = self._study
        return 8 * len(self._parts) * (1 + len(study.evaluation.subgroups)) + 2 * study.task.outputs**2

    def counted(self, examples: Examples, outputs: Floats, *, clipped: bool) -> Counted:
        """Says where each example counts, and for how much.

        An example's own vector has a norm of at most 1 over its row's cap, so their sum bounds a patient's. With
        `clipped`, a patient is scaled down until that bound is at most 1.
        """
        usable = np.isfinite(outputs).all(1) & ~np.isnan(examples.labels)
        places = self._study.task.placed(outputs[usable], examples.labels[usable])
        _, patients = np.unique(examples.patients[usable], return_inverse=True)
        norms = np.bincount(patients, 1 / self._caps[places[0][0]])
        return Counted(usable, places, patients, 1 / norms.clip(1)[patients] if clipped else np.ones(len(patients)))

    def of(self, examples: Examples, outputs: Floats, *, clipped: bool = True) -> Floats:
        """Returns the vector for a site's examples and the model's outputs on them."""
        usable, places, _, weights = self.counted(examples, outputs, clipped=clipped)
        counts = np.zeros((*self._scales.shape, BINS))
        for members, group in self._memberships(examples):
            inside, group = members[usable], group[usable]
            for first_row, (rows, values) in zip(self._first_rows, places, strict=False):
                np.add.at(counts, (group, first_row + rows, bins_of(values)), weights * inside)
        return ((counts * self._scales[..., None]) @ _STRATEGY).ravel()

    def opened(self, total: Floats, deviation: float) -> list[list[NoisedHistogram]]:
        """Returns the unbiased histograms in a total whose noise has this standard deviation, by group and part."""
        counts = total.reshape(*self._scales.shape, BINS) @ RECONSTRUCTION / self._scales[..., None]
        parts = list(map(slice, self._first_rows, self._first_rows[1:]))
        return [
            [
                NoisedHistogram(
                    Histogram(CENTRES, own[rows], BIN_WIDTH, True), deviation / scales[rows], self._caps[rows]
                )
                for rows in parts
            ]
            for own, scales in zip(counts, self._scales, strict=True)
        ]

    def _memberships(self, examples: Examples) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yields, for everyone and each variable, whether each example is in one of its groups, and in which."""
        yield np.ones(len(examples), bool), np.zeros(len(examples), np.intp)
        variables = [group.variable for group in self.groups]
        for variable in self._study.evaluation.subgroups:
            levels = levels_of(self._study, variable, examples.summaries)
            yield levels >= 0, variables.index(variable) + levels
