"""`fedavg`: each site trains alone for some epochs, and the updates are averaged by size.

A local step builds on the site's earlier steps, which only its own noise protects. So every step takes
the full noise, and the secure sum adds no share.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch

from wardfed.learning.adam import BETA2, adam_epsilon
from wardfed.learning.local import LocalData
from wardfed.learning.model_state import load_state
from wardfed.learning.private_sum import PrivateSum, SumOfGradients
from wardfed.learning.state import State, Vector
from wardfed.models.directions import Directions
from wardfed.models.weights import get_weights
from wardfed.privacy.randomness import gaussian_noise

if TYPE_CHECKING:
    from wardfed.privacy.optimizer import SecureNoiseOptimizer

# Far beyond any useful change of one weight in one round.
_MOST_CHANGE = 64.0
_MANY_PATIENTS = 100_000
NOISY_COUNT = "noisy_count"


@dataclass
class Optimizers:
    """A site's optimizer between rounds. Its moments hold noised steps, which are free only once they are paid for."""

    paid_for: "SecureNoiseOptimizer | None" = None
    in_use: "SecureNoiseOptimizer | None" = None


def noisy_count(local: LocalData) -> float:
    """Returns the site's size as `NoisyCount` drew it."""
    return float(local.draws[NOISY_COUNT][0])


class NoisyCount(PrivateSum):
    """Gives each site a size that it may use as a divisor and as its weight in the average."""

    contents = "The size of the cohort, to weigh the sites"
    one_off = True
    shared_deviation = 0.0

    def initial_entries(self) -> dict[str, Vector]:
        return {"patients": np.zeros(1)}

    @property
    def bound(self) -> float:
        return float(self.study.privacy.most_patients_per_site)

    def prepare(self, local: LocalData) -> None:
        noised = len(local.examples.starts()) + gaussian_noise(self.full_deviation, 1)
        local.draws[NOISY_COUNT] = np.clip(np.rint(noised), 1, self.bound)

    def contribute(self, state: State, local: LocalData) -> Vector:
        return np.array([noisy_count(local)])

    def advance(self, state: State, total: Vector) -> State:
        return state.updated(patients=np.maximum(total, 1.0))


class AveragedUpdate(SumOfGradients):
    """Sums each site's weighted change of the model, followed by the weight."""

    shared_deviation = 0.0
    bound = _MOST_CHANGE

    def contribute(self, state: State, local: LocalData) -> Vector:
        load_state(state, local.network)
        start = get_weights(local.network)
        kept = local.cache(Optimizers)
        optimizer = kept.paid_for or self._new_optimizer(local)
        kept.paid_for, kept.in_use = None, optimizer
        parameters = list(local.network.parameters())
        anchors = [parameter.detach().clone() for parameter in parameters]
        for _ in range(self.release.count):
            optimizer.zero_grad()
            parts = self.gradient_sum(state, local).split([parameter.numel() for parameter in parameters])
            for parameter, part in zip(parameters, parts, strict=True):
                parameter.grad = part.view_as(parameter).to(parameter)
            optimizer.pre_step()
            # Added after the noise: it depends on noised steps alone, and so needs no clipping.
            for parameter, anchor in zip(parameters, anchors, strict=True):
                assert parameter.grad is not None
                parameter.grad.add_(parameter.detach() - anchor, alpha=self.study.training.proximal)
            optimizer.original_optimizer.step()
        # The total only scales the weights for the quantizer, so a guess serves if the count was lost.
        patients = float(state["patients"][0]) or min(_MANY_PATIENTS, self.study.privacy.most_patients_per_site)
        weight = min(1.0, noisy_count(local) / patients)
        return np.append(weight * (get_weights(local.network) - start), weight)

    def charged(self, local: LocalData) -> None:
        kept = local.cache(Optimizers)
        kept.paid_for, kept.in_use = kept.in_use, None

    def advance(self, state: State, total: Vector) -> State:
        if total[-1] <= 0:
            return state
        return state.updated(weights=Directions(self.study).projected(state["weights"] + total[:-1] / total[-1]))

    def _new_optimizer(self, local: LocalData) -> "SecureNoiseOptimizer":
        from wardfed.privacy.optimizer import SecureNoiseOptimizer  # Opacus takes seconds to import.

        training = self.study.training
        batch = self.release.sample_rate * noisy_count(local)
        betas, epsilon = (training.momentum, BETA2), adam_epsilon(self.full_deviation / batch)
        adam = torch.optim.Adam(local.network.parameters(), training.rate_in(0), betas, epsilon)
        return SecureNoiseOptimizer(
            adam,
            noise_multiplier=self.release.noise_multiplier,
            max_grad_norm=self.sensitivity,
            expected_batch_size=batch,
        )
