"""A finished model's whole network, trained further on one site's patients without privacy."""

from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray

from wardfed.learning.local import LocalData
from wardfed.models.directions import Directions
from wardfed.models.inputs import Examples
from wardfed.models.weights import get_weights, set_weights
from wardfed.results.model import TrainedModel

_PATIENTS_PER_STEP = 64
_LEARNING_RATE = 1e-3
_PATIENCE = 3


def train_further(
    model: TrainedModel, examples: Examples, is_held_back: NDArray[np.bool_], device: torch.device, most_epochs: int
) -> tuple[TrainedModel, int]:
    """Returns the model after the epoch that suits the held-back patients best, and that epoch, which may be 0.

    Every patient must have a label, and `is_held_back` has an entry for each.
    """
    local, random = LocalData(model.study, examples, device), np.random.default_rng(0)
    local.network.load_state_dict(model.network().state_dict())
    held_back, training = np.flatnonzero(is_held_back), np.flatnonzero(~is_held_back)
    optimizer = torch.optim.Adam(local.network.parameters(), _LEARNING_RATE)
    losses, directions = partial(local.losses, with_trees=True), Directions(model.study)

    @torch.no_grad()
    def so_far(epoch: int) -> tuple[float, int, TrainedModel]:
        loss = float(sum(losses(batch).double().sum() for batch in local.batches.of(held_back)))
        return loss, epoch, TrainedModel.of(model.study, None, local.network)

    least, best_epoch, best = so_far(0)
    for epoch in range(1, most_epochs + 1):
        for patients in np.array_split(random.permutation(training), max(1, len(training) // _PATIENTS_PER_STEP)):
            optimizer.zero_grad()
            for batch in local.batches.of(patients):
                losses(batch).sum().backward()
            optimizer.step()
            if directions.is_declared.any():
                set_weights(local.network, directions.projected(get_weights(local.network)))
        least, best_epoch, best = min((least, best_epoch, best), so_far(epoch))
        if epoch - best_epoch >= _PATIENCE:
            break
    return best, best_epoch
