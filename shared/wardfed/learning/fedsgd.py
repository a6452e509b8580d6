"""`fedsgd`: each round is one clipped gradient sum with noise shares, then a global Adam step."""

from dataclasses import dataclass

import numpy as np

from wardfed.learning.adam import BETA2, adam_epsilon
from wardfed.learning.local import LocalData
from wardfed.learning.model_state import load_state
from wardfed.learning.private_sum import SumOfGradients
from wardfed.learning.state import State, Vector
from wardfed.models.directions import Directions


@dataclass(frozen=True)
class GradientSum(SumOfGradients):
    """One round of `fedsgd`. Adam's moments follow from opened totals, and so are part of the shared state."""

    learning_rate: float

    def initial_entries(self) -> dict[str, Vector]:
        """Returns Adam's first state: both moments, and the powers β1^t and β2^t."""
        zeros = np.zeros(self.length)
        return {"first_moment": zeros, "second_moment": zeros, "decay_powers": np.ones(2)}

    def contribute(self, state: State, local: LocalData) -> Vector:
        load_state(state, local.network)
        return self.gradient_sum(state, local).cpu().numpy()

    def advance(self, state: State, total: Vector) -> State:
        # Adam ignores the gradient's scale, so the sum needs no division by a number of patients.
        training = self.study.training
        first = training.momentum * state["first_moment"] + (1 - training.momentum) * total
        second = BETA2 * state["second_moment"] + (1 - BETA2) * (total * total)
        powers = state["decay_powers"] * np.array([training.momentum, BETA2])
        direction = first / (1 - powers[0]) / (np.sqrt(second / (1 - powers[1])) + adam_epsilon(self.full_deviation))
        weights = Directions(self.study).projected(state["weights"] - self.learning_rate * direction)
        return state.updated(weights=weights, first_moment=first, second_moment=second, decay_powers=powers)
