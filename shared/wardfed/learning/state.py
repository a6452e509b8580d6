"""What all sites hold in common between two sums."""

from dataclasses import MISSING, dataclass, field, fields
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray

from wardfed.digests import digest_of
from wardfed.learning.splits import NEVER, NO_CLIFF, cliff_splits, draw_splits
from wardfed.models.directions import Directions
from wardfed.models.inputs import summary_width
from wardfed.models.network import Network
from wardfed.models.scaling import public_scales
from wardfed.models.weights import initial_weights, set_weights
from wardfed.study.schema import Study
from wardfed.study.variables import MOST_WIDTHS

Vector = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class State:
    """A function of the study and of opened totals only.

    Update it with elementwise + − × ÷ and √ alone. IEEE 754 fixes those to the last bit, whereas
    reductions, powers, `exp` and `log` differ between CPUs, and one differing bit would stop the run.
    """

    weights: Vector  # A feasibility study keeps its totals here.
    scales: Vector
    centre: Vector
    spreads: Vector  # Of each summary, like the next. Empty unless the study has trees or selects features.
    correlations: Vector
    leaves: Vector  # Of all trees.
    patients: Vector  # The noisy total over all sites, one number. Only `fedavg` fills it.
    first_moment: Vector
    second_moment: Vector
    decay_powers: Vector  # Adam's β1^t and β2^t.
    scores: Vector  # The evaluation's total. Empty until then.
    # The parts below are empty unless the study asks for them, and are then neither stored nor in the digest.
    ranges: Vector = field(default_factory=lambda: np.zeros(0))  # Each number's lowest and highest, in widths.
    # Of each cliff: a static number's position, a value, and 1 or −1 for its high or its low end.
    cliffs: Vector = field(default_factory=lambda: np.zeros(0))

    @classmethod
    def initial(cls, study: Study) -> "State":
        start, variables = study.training.init, study.variables
        weights = np.zeros(0)
        if study.trains:
            weights = Directions(study).projected(start.vector()) if start else initial_weights(study)
        zeros, centre = np.zeros_like(weights), np.zeros(summary_width(study))
        ones = np.ones(len(centre) if study.correlates else 0)
        return cls(
            weights=weights,
            scales=public_scales(study),
            centre=centre,
            spreads=ones,
            correlations=ones,
            leaves=np.zeros(study.trees.count * study.trees.leaves if study.trees else 0),
            patients=np.zeros(1),
            first_moment=zeros,
            second_moment=zeros,
            decay_powers=np.ones(2),
            scores=np.zeros(0),
            ranges=np.tile([-MOST_WIDTHS, MOST_WIDTHS], len(variables.numbers) * variables.supported_ranges),
            cliffs=np.tile(NO_CLIFF, study.trees.cliffs if study.trees else 0),
        )

    def load_into(self, network: Network) -> Network:
        set_weights(network, self.weights)
        network.scaling.scales.copy_(torch.from_numpy(self.scales))
        network.centre.copy_(torch.from_numpy(self.centre))
        if network.ranges is not None:
            network.ranges.copy_(torch.from_numpy(self.ranges).view_as(network.ranges))
        study, forest = network.study, network.forest
        if network.selected is not None:
            network.selected.copy_(torch.from_numpy(self.is_kept(study)))
        if forest and study.trees:
            columns, thresholds = self.splits(study)
            forest.columns.copy_(torch.from_numpy(columns))
            forest.thresholds.copy_(torch.from_numpy(thresholds))
            forest.leaves.copy_(torch.from_numpy(self.leaves).view_as(forest.leaves))
            forest.vote.fill_(study.trees.vote if self.leaves.any() else 0)
        return network

    def is_kept(self, study: Study) -> NDArray[np.bool_]:
        """Which features are used. One with a direction or a cliff is known to matter, whatever its correlation."""
        is_kept = (abs(self.correlations) >= study.variables.least_correlation) | Directions(study).is_declared
        columns, thresholds = cliff_splits(study, self.cliffs, self.scales, self.centre)
        is_kept[columns[thresholds < NEVER]] = True
        return is_kept

    def splits(self, study: Study) -> tuple[NDArray[np.intp], Vector]:
        """The trees' columns and thresholds, trees × levels. The cliffs come last."""
        drawn = draw_splits(study, self.centre, self.spreads, self.correlations, self.is_kept(study))
        at_cliffs = cliff_splits(study, self.cliffs, self.scales, self.centre)
        columns, thresholds = (
            np.hstack([own, np.tile(shared, (len(own), 1))]) for own, shared in zip(drawn, at_cliffs, strict=True)
        )
        return columns, thresholds

    @property
    def statistics(self) -> bytes:
        """All that the network's inputs and the trees' splits depend on."""
        return np.concatenate([self.scales, self.centre, self.spreads, self.correlations, self.cliffs]).tobytes()

    @property
    def parts(self) -> dict[str, Vector]:
        return {
            name: part for name, part in vars(self).items() if name in PARTS or (name in OPTIONAL_PARTS and len(part))
        }

    @cached_property
    def digest(self) -> bytes:
        values = (part.astype("<f8").tobytes() for part in self.parts.values())
        return digest_of("state", *values, *(name for name in self.parts if name in OPTIONAL_PARTS))


PARTS = [part.name for part in fields(State) if part.default_factory is MISSING]
OPTIONAL_PARTS = [part.name for part in fields(State) if part.name not in PARTS]
