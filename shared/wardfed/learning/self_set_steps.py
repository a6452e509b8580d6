"""`fedsgd` without a learning rate: gradient descent with momentum, whose step follows from the cohort's profile."""

import math
from dataclasses import dataclass

import numpy as np

from wardfed import portable
from wardfed.learning.local import LocalData
from wardfed.learning.model_state import load_state
from wardfed.learning.private_sum import SumOfGradients
from wardfed.learning.state import State, Vector
from wardfed.models.directions import Directions
from wardfed.models.weights import intercepts_of

# Noise alone leaves two gradients nearly at right angles. Beyond this cosine, the step was too long or too short.
_CLEAR_COSINE = 0.5
_SHORTER, _LONGER = 0.5, 1.3
_PRIOR_VARIANCES, _LEAST_FACTOR, _MOST_FACTOR = 5.0, 0.3, 10.0
_LONGEST_MOVE = 1.0  # In one round, as a share of the task's `reach`.


@dataclass(frozen=True)
class SelfSetStep(SumOfGradients):
    """One round. The gradient is taken at the latest iterate. The model is the iterates' mean, with less noise."""

    cooling: float  # The share of the step that is left in this round.

    def initial_entries(self) -> dict[str, Vector]:
        """The iterate is kept as its distance from the model."""
        return dict.fromkeys(["ahead", "velocity", "last_gradient", "all_gradients"], np.zeros(self.length)) | {
            "steps": np.zeros(1)
        }

    def contribute(self, state: State, local: LocalData) -> Vector:
        load_state(state.updated(weights=state["weights"] + state["ahead"]), local.network)
        return self.gradient_sum(state, local).cpu().numpy()

    def advance(self, state: State, total: Vector) -> State:
        gradient, last, momentum = total * self.unit(state), state["last_gradient"], self.study.training.momentum
        step, longest, of_noise, of_intercept, reach = state["step"].tolist()
        cosine = portable.total(gradient * last) / (_norm(gradient) * _norm(last) + 1e-30)
        if abs(cosine) > _CLEAR_COSINE + 1 / math.sqrt(self.length):
            step = min(step * (_LONGER if cosine > 0 else _SHORTER), longest)
        velocity = momentum * state["velocity"] + (1 - momentum) * gradient
        steps, all_gradients = state["steps"] + 1, state["all_gradients"] + gradient
        noise = self.largest_deviation * self.unit(state) * math.sqrt(steps[0])
        # Curvature and noise each limit a weight's step, and the lower limit counts most.
        lengths, intercepts = (
            1 / (1 / step + 1 / (of_noise * _by_evidence(all_gradients, noise))),
            intercepts_of(self.study),
        )
        lengths[intercepts] = np.maximum(lengths[intercepts], of_intercept)  # All patients tell of it.
        move = lengths * velocity
        move *= min(self.cooling, _LONGEST_MOVE * reach / (_norm(move) + 1e-30))
        directions = Directions(self.study)
        iterate = directions.projected(state["weights"] + state["ahead"] - move)
        # The nth iterate weighs n, so the first ones, which are far from the best, hardly count.
        weights = directions.projected(state["weights"] + (iterate - state["weights"]) * 2 / (steps + 1))
        return state.updated(
            weights=weights,
            ahead=iterate - weights,
            velocity=velocity,
            last_gradient=gradient,
            all_gradients=all_gradients,
            steps=steps,
            step=np.array([step, longest, of_noise, of_intercept, reach]),
        )


def _by_evidence(all_gradients: Vector, noise: float) -> Vector:
    """Returns a factor for the noise's limit on each weight's step, which is larger where gradients stand clear.

    So a few strong inputs are learnt in full, while the many that tell nothing take in less noise.
    """
    evidence = all_gradients * all_gradients + _PRIOR_VARIANCES * noise * noise + 1e-30
    factors: Vector = (evidence * len(evidence) / portable.total(evidence)).clip(_LEAST_FACTOR, _MOST_FACTOR)
    return factors


def _norm(vector: Vector) -> float:
    return math.sqrt(portable.total(vector * vector))
