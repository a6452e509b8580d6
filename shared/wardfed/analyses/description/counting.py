"""The one private sum of a description: what is counted, and with what share of the budget."""

import math
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from wardfed.analyses.description.codings import Centred, Coding, Haar, group_code
from wardfed.analyses.description.traits import (
    TIME_CELLS,
    VALUE_CELLS,
    Cells,
    Levels,
    Patients,
    Times,
    Values,
    grouping_of,
    traits_of,
)
from wardfed.data.cohort.selection import reasons_to_leave_out
from wardfed.learning.local import LocalData
from wardfed.learning.private_sum import PrivateSum
from wardfed.learning.state import State, Vector
from wardfed.metrics.histograms import Floats
from wardfed.privacy.workload import seconds_for
from wardfed.study.description import settings_of
from wardfed.study.schema import Study

ANOTHER_REASON = "another reason"  # For a cohort that was frozen by a release with other words.

_OF_SIZES, _OF_TIMES = 0.06, 0.2  # Shares of the budget. The variables have the rest, by these weights:
_OF_LEVELS, _OF_FLAG, _OF_VALUES = 1.0, 0.4, 3.0
_OVERALL, _OVERALL_IN_FLOW = 0.7, 0.25  # The part of a share that goes to the total over its groups or reasons.
_VALUES_PER_COUNT = 8  # To find a patient's cell, or to code one, takes as long as this many values.
_PATIENTS_OF_OVERHEAD = 300


@dataclass(frozen=True)
class Block:
    """One histogram, of groups × cells. `code` mixes its groups, and its columns' squared norm is the block's share."""

    coding: Coding
    code: Floats

    @property
    def length(self) -> int:
        """The number of its values in the sum."""
        return len(self.code) * self.coding.cells

    def encode(self, groups: Cells, cells: Cells) -> Floats:
        """Counts the patients and codes the counts. One whose cell is −1 is not counted."""
        width = self.coding.cells
        counts = np.bincount(groups * width + cells.clip(0), cells >= 0, self.length).reshape(-1, width)
        return (self.code @ self.coding.encode(counts.astype(np.float64))).ravel()


class Census:
    """The layout of the sum, which follows from the study alone.

    A patient in the cohort is in one group, and in at most one cell of each block. The shares add up to 1, so they move
    the sum by a norm of at most 1. A patient outside it is counted under one reason and in nothing else,
    so the reasons have the whole budget to themselves.
    """

    def __init__(self, study: Study) -> None:
        self.study, self.grouping, self.traits = study, grouping_of(study), traits_of(study)
        self.reasons = [*reasons_to_leave_out(study), ANOTHER_REASON]
        self.times = Times.of(study.task.follow_up) if study.task.follow_up else None
        groups = self.grouping.cells
        self.groups_code = math.sqrt(_OF_SIZES) * group_code(groups, _OVERALL_IN_FLOW)
        self.reasons_code = group_code(len(self.reasons), _OVERALL_IN_FLOW)
        # Curves by the outcome would tell nothing.
        self.times_are_grouped = bool(settings_of(study).by)
        parts = [part for trait in self.traits for part in _parts_of(trait)]
        per_weight = (1 - _OF_SIZES - _OF_TIMES * bool(self.times)) / sum(weight for _, weight in parts)
        code = group_code(groups, _OVERALL)
        self.blocks = [Block(coding, math.sqrt(weight * per_weight) * code) for coding, weight in parts]
        if self.times:
            code = code if self.times_are_grouped else np.ones((1, 1))
            self.blocks.append(Block(Haar(2 * TIME_CELLS), math.sqrt(_OF_TIMES) * code))

    @cached_property
    def lengths(self) -> list[int]:
        """The number of values for the reasons, for the groups' sizes, and for each block."""
        return [len(self.reasons), self.grouping.cells, *(block.length for block in self.blocks)]

    def vector(self, patients: Patients, reasons: list[str]) -> Vector:
        """Returns the coded counts of the patients in the cohort, and of the reasons of those outside it."""
        named = Counter(reasons)
        outside = [named.pop(reason, 0) for reason in self.reasons[:-1]] + [named.total()]
        groups, blocks = self.grouping.cell_of(patients), iter(self.blocks)
        parts = [self.reasons_code @ outside, self.groups_code @ np.bincount(groups, minlength=self.grouping.cells)]
        for trait in self.traits:
            cells = trait.cell_of(patients)
            if isinstance(trait, Values):
                parts.append(next(blocks).encode(groups, (cells < 0).astype(np.intp)))
            parts.append(next(blocks).encode(groups, cells))
        if self.times:
            parts.append(next(blocks).encode(groups * self.times_are_grouped, self.times.cell_of(patients)))
        return np.concatenate(parts)


def _parts_of(trait: Levels | Values) -> list[tuple[Coding, float]]:
    """Returns a trait's codings with their weights. A number has two: whether it is missing, and its value."""
    if isinstance(trait, Values):
        return [(Centred(2), _OF_FLAG), (Haar(VALUE_CELLS), _OF_VALUES)]
    return [(Centred(trait.cells), _OF_FLAG if trait.cells == 2 else _OF_LEVELS)]


@dataclass(frozen=True)
class CohortHistograms(PrivateSum):
    """Counts everything at once, so that all figures are of the same patients whatever sites come and go.

    Nothing is clipped: the counts are whole, and their code is linear and gives each patient a norm of at most 1.
    """

    census: Census

    contents = "Counts of who is in the cohort, of why others are not, and of each variable's values in each group"
    one_off = True

    def contribute(self, state: State, local: LocalData) -> Vector:
        return self.census.vector(Patients.of(local.examples, self.study.task), local.reasons_outside)

    def advance(self, state: State, total: Vector) -> State:
        return state.updated(totals=total)

    def seconds(self, state: State, local: LocalData) -> float:
        counted = (sum(local.workloads["train"].patients) + _PATIENTS_OF_OVERHEAD) * (
            len(self.census.blocks) + 2
        ) + self.length
        return super().seconds(state, local) + seconds_for(_VALUES_PER_COUNT * counted)
