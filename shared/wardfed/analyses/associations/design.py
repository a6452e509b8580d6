"""From a site's examples to a regression's inputs: numbers in their own units, and levels."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wardfed import portable
from wardfed.analyses.associations.families import FAMILIES
from wardfed.analyses.associations.matrices import LARGEST_VALUE
from wardfed.learning.local import LocalData
from wardfed.learning.state import State
from wardfed.models.inputs import FeatureLayout, starts_of
from wardfed.portable import Floats
from wardfed.study.associations import REGRESSIONS, AssociationSettings, Factor
from wardfed.study.schema import Study

_BLOCK_VALUES = 2**16  # A block's arrays then stay in the cache.
_LARGEST_OUTCOME = 1e12


@dataclass(frozen=True, repr=False)
class Block:
    """The labelled examples of some whole patients, with a column for each example."""

    patients: NDArray[np.int64]
    numbers: Floats  # In their own units, or NaN. A numeric outcome is the last.
    levels: NDArray[np.intp]  # Of each factor.
    labels: Floats
    is_used: NDArray[np.bool_]  # Whether it is in the regression, for all that its gaps say.


class Rows(NamedTuple):
    """What a regression reads of one block, with a column for each example."""

    inputs: Floats  # The centred and scaled numbers, the centred levels, and then ones.
    outcomes: Floats
    starts: NDArray[np.intp]  # Each patient's first example.


class _BuiltRows:
    def __init__(self) -> None:
        self.sources: list[bytes] = []
        self.rows: list[Rows] = []


class Design:
    """The regression that a study asks for, and the order of its coefficients.

    A factor has a coefficient for each level but its commonest, since a rare reference would make the others collinear.
    """

    def __init__(self, study: Study) -> None:
        settings = study.analysis
        assert isinstance(settings, AssociationSettings)
        self.study, self.settings, self.regression = study, settings, REGRESSIONS[study.task.kind]
        self.family = FAMILIES[self.regression]
        variables = study.variables.series | study.variables.static
        self.numbers = {name: variables[name] for name in settings.numbers(study)}
        self.factors = settings.factors(study)
        # Where each factor's levels begin in a vector of them all, and then that vector's length.
        self.level_starts = np.cumsum([0, *(len(one.terms) + 1 + one.has_gap for one in self.factors)])
        outcome = [(-_LARGEST_OUTCOME, _LARGEST_OUTCOME)] * self.family.has_numeric_outcome
        self.ranges = np.array([*(one.plausible for one in self.numbers.values()), *outcome]).reshape(-1, 2)
        self.terms = len(self.numbers) + sum(self._fitted(one) - 1 for one in self.factors)
        self.size = self.terms + self.family.baseline_terms

    def fitted_levels(self, shares: Floats) -> list[tuple[int, int]]:
        """Returns the factor and the level that each coefficient after the numbers' is for."""
        levels = []
        for at, (factor, start) in enumerate(zip(self.factors, self.level_starts, strict=False)):
            commonest = np.argmax(shares[start : start + self._fitted(factor)])
            levels += [(at, level) for level in range(self._fitted(factor)) if level != commonest]
        return levels

    def blocks(self, local: LocalData) -> Iterator[Block]:
        """Yields all the site's patients, a few thousand at a time."""
        examples = local.frozen
        starts, step = examples.starts(), max(1, _BLOCK_VALUES // self.size)
        firsts = np.unique(starts[np.searchsorted(starts, np.arange(0, len(examples), step), side="right") - 1])
        for first, end in pairwise([*firsts, len(examples)]):
            kept = first + np.flatnonzero(local.is_present[first:end] & ~np.isnan(examples.labels[first:end]))
            yield self._block(examples.patients[kept], examples.summaries[kept].T, examples.labels[kept])

    def rows(self, local: LocalData, state: State) -> list[Rows]:
        """Returns the examples that are in the regression. They are built again only if something has changed."""
        cache = local.cache(_BuiltRows)
        sources = [
            one.tobytes() for one in (local.is_present, state["centres"], state["scales"], state["level_shares"])
        ]
        if cache.sources != sources:
            cache.rows, cache.sources = list(self._rows(local, state)), sources
        return cache.rows

    def _rows(self, local: LocalData, state: State) -> Iterator[Rows]:
        """Leaves out an example that lies over a thousand scales from a centre, since a cut would change the unit."""
        count, fitted = len(self.numbers), self.fitted_levels(state["level_shares"])
        for block in self.blocks(local):
            numbers = self.scaled(block, state)
            kept = np.flatnonzero(block.is_used & (abs(numbers[:count]) < LARGEST_VALUE).all(0))
            inputs = np.ones((self.terms + 1, len(kept)))
            inputs[:count] = numbers[:count, kept]
            for row, (factor, level) in enumerate(fitted, start=count):
                share = state["level_shares"][self.level_starts[factor] + level]
                np.subtract(block.levels[factor][kept] == level, share, out=inputs[row])
            outcomes = numbers[-1] if self.family.has_numeric_outcome else block.labels
            yield Rows(inputs, outcomes[kept], starts_of(block.patients[kept]))

    def scaled(self, block: Block, state: State) -> Floats:
        """Returns the numbers in scales from their centres. A gap is at the centre."""
        scaled = (block.numbers - state["centres"][:, None]) / state["scales"][:, None]
        return np.where(np.isnan(scaled), 0, scaled)

    def _fitted(self, factor: Factor) -> int:
        return len(factor.terms) + 1 + (factor.has_gap and self.settings.keeps_gaps)

    def _block(self, patients: NDArray[np.int64], features: NDArray[np.float32], labels: NDArray[np.float32]) -> Block:
        variables, layout = self.study.variables, FeatureLayout(self.study)
        columns = zip(layout.of_numbers("last", "first"), layout.of_numbers("measured", "measured"), strict=True)
        of_numbers = dict(zip(variables.names, columns, strict=False))
        numbers, levels = [], []
        for name in self.settings.variables(self.study):
            if number := self.numbers.get(name):
                (value, flag), (middle, width) = of_numbers[name], self.study.reference_of(number)
                values = middle + features[value].astype(np.float64) * (width / number.weight)
                values = portable.exp(values.clip(-100, 100)) if number.log else values
                numbers.append(np.where(features[flag] > 0, values.clip(*number.plausible), math.nan))
                levels.append(features[flag] <= 0)
            elif codes := variables.codes.get(name):
                levels += list(features[layout.levels[name]][: len(codes.vocabulary)] > 0)
            else:
                has_level = features[layout.levels[name]] > 0
                levels.append(np.where(has_level.any(0), has_level.argmax(0), len(has_level)))
        outcomes = labels.astype(np.float64).clip(-_LARGEST_OUTCOME, _LARGEST_OUTCOME)
        numbers += [outcomes] * self.family.has_numeric_outcome
        found = np.array(levels, np.intp)
        is_used = np.logical_and.reduce(found < np.array(list(map(self._fitted, self.factors)))[:, None])
        return Block(patients, np.reshape(numbers, (len(numbers), len(labels))), found, outcomes, is_used)
