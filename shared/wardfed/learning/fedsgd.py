"""`fedsgd`: each round is one clipped gradient sum with noise shares, then a global Adam step."""

from dataclasses import dataclass, replace

import numpy as np

from wardfed.learning.adam import BETA2, adam_epsilon
from wardfed.learning.local import LocalData
from wardfed.learning.private_sum import SumOfGradients
from wardfed.learning.state import State, Vector
from wardfed.models.directions import Directions


@dataclass(frozen=True)
class GradientSum(SumOfGradients):
    learning_rate: float

    def contribute(self, state: State, local: LocalData) -> Vector:
        state.load_into(local.network)
        return self.gradient_sum(local).cpu().numpy()

    def advance(self, state: State, total: Vector) -> State:
        # Adam ignores the gradient's scale, so the sum needs no division by a number of patients.
        training = self.study.training
        first = training.momentum * state.first_moment + (1 - training.momentum) * total
        second = BETA2 * state.second_moment + (1 - BETA2) * (total * total)
        powers = state.decay_powers * np.array([training.momentum, BETA2])
        direction = first / (1 - powers[0]) / (np.sqrt(second / (1 - powers[1])) + adam_epsilon(self.full_deviation))
        weights = Directions(self.study).projected(state.weights - self.learning_rate * direction)
        return replace(state, weights=weights, first_moment=first, second_moment=second, decay_powers=powers)
