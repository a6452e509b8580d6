"""A finished model, trained further on one site's patients without privacy. The result stays at that site."""

from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from wardfed.errors import UserError
from wardfed.learning.local import LocalData
from wardfed.models.directions import Directions
from wardfed.models.inputs import Examples
from wardfed.models.weights import get_weights, set_weights
from wardfed.results.model import TrainedModel

_LEAST_PATIENTS = 50
_PATIENTS_PER_STEP = 64
_LEARNING_RATE = 1e-3
_PATIENCE = 3


class Tuned(NamedTuple):
    """A fine-tuned model, with the mean loss on the `held_back` patients before and after."""

    model: TrainedModel
    epochs: int  # Zero if no epoch beat the shared model.
    held_back: int
    loss_before: float
    loss_after: float


def fine_tune(model: TrainedModel, examples: Examples, device: torch.device, most_epochs: int) -> Tuned:
    """Trains the model further on the examples, and returns the epoch that suits a held-back fifth of them best."""
    local, random = LocalData(model.study, examples, device), np.random.default_rng(0)
    if local.batches.patients < _LEAST_PATIENTS:
        raise UserError(
            f"Fine-tuning needs {_LEAST_PATIENTS} patients with a label, and there are {local.batches.patients}."
        )
    local.network.load_state_dict(model.network().state_dict())
    held_back, training = np.split(random.permutation(local.batches.patients), [local.batches.patients // 5])
    optimizer = torch.optim.Adam(local.network.parameters(), _LEARNING_RATE)
    losses, directions = partial(local.losses, with_trees=True), Directions(model.study)

    @torch.no_grad()
    def result(epochs: int, before: float | None) -> Tuned:
        loss = float(sum(losses(batch).double().sum() for batch in local.batches.of(held_back))) / len(held_back)
        return Tuned(TrainedModel.of(model.study, None, local.network), epochs, len(held_back), before or loss, loss)

    best = result(0, None)
    for epoch in range(1, most_epochs + 1):
        for patients in np.array_split(random.permutation(training), max(1, len(training) // _PATIENTS_PER_STEP)):
            optimizer.zero_grad()
            for batch in local.batches.of(patients):
                losses(batch).sum().backward()
            optimizer.step()
            if directions.is_declared.any():
                set_weights(local.network, directions.projected(get_weights(local.network)))
        best = min(best, result(epoch, best.loss_before), key=lambda tuned: tuned.loss_after)
        if epoch - best.epochs >= _PATIENCE:
            break
    return best
