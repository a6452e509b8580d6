"""What a site can learn alone: a ridge regression on the task's own loss, tuned by cross-validation."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from wardfed.models.blending import Line
from wardfed.models.directions import Directions

# Maps scores, rows × fits × outputs, to a loss for each row and fit.
Losses = Callable[[Tensor], Tensor]

_STRONGEST_PENALTY = 10.0  # Times the inputs' mean variance.
_PENALTIES, _PENALTY_STEP = 12, 3
_MOST_ITERATIONS = 60
_TOLERANCE = 1e-6


class Regression(NamedTuple):
    """A linear model of all rows, and each row's scores from a fit that never saw the row's fold."""

    line: Line
    out_of_fold: Tensor  # rows × outputs


def fit_shift(scores: Tensor, losses: Losses) -> Tensor:
    """Returns what is best added to each output of the scores. A weak prior keeps it finite if a class is absent."""
    shift = torch.zeros(scores.shape[1], requires_grad=True)
    _minimise(lambda: (losses((scores + shift)[:, None]).sum() + shift.square().sum() / 2) / len(scores), [shift])
    return shift.detach()


def fit_regression(inputs: Tensor, losses: Losses, usual: Tensor, folds: Tensor, directions: Directions) -> Regression:
    """Returns the regression whose penalty has the least loss out of fold.

    `usual` is the score at which it starts, and `folds` has each row's fold, from 0 up.
    """
    mean = inputs.mean(0)
    inputs = inputs - mean  # So that the biases need not move with the weights, which makes the fit much quicker.
    # All fits are made at once. The last leaves no fold out.
    fits = int(folds.max()) + 2
    is_trained_on = folds[:, None] != torch.arange(fits)
    weights = torch.zeros(fits, len(usual), inputs.shape[1], requires_grad=True)
    shifts = torch.zeros(fits, len(usual), requires_grad=True)
    signs = torch.from_numpy(directions.signs).float()

    def scores(weights: Tensor) -> Tensor:
        return (inputs @ weights.flatten(0, 1).T).view(-1, *shifts.shape) + (usual + shifts)

    def objective(penalty: float) -> Tensor:
        allowed = weights * (weights * signs >= 0)  # So that no weight leans on one that a direction will remove.
        total = (losses(scores(allowed)) * is_trained_on).sum() + shifts.square().sum() / 2
        return total / len(inputs) + penalty / 2 * weights.square().sum()

    @torch.no_grad()
    def so_far() -> tuple[Regression, float]:
        weights.copy_(allowed := _projected(weights, directions))
        out_of_fold = scores(allowed)[torch.arange(len(folds)), folds]
        line = Line(allowed[-1], usual + shifts[-1] - allowed[-1] @ mean)
        return Regression(line, out_of_fold), float(losses(out_of_fold[:, None]).double().sum())

    (best, least), strongest = so_far(), _STRONGEST_PENALTY * float(inputs.square().mean())
    for step in range(_PENALTIES):  # From strong to weak, each starting from the last, until the loss rises.
        _minimise(partial(objective, strongest / _PENALTY_STEP**step), [weights, shifts])
        found, loss = so_far()
        if loss < least:
            best, least = found, loss
        elif step > 1:  # The strongest penalties leave so little that chance decides between them.
            break
    return best


def _minimise(objective: Callable[[], Tensor], parameters: list[Tensor]) -> None:
    optimizer = torch.optim.LBFGS(
        parameters,
        max_iter=_MOST_ITERATIONS,
        tolerance_change=_TOLERANCE,
        history_size=10,
        line_search_fn="strong_wolfe",
    )

    def value_and_gradient() -> float:
        optimizer.zero_grad()
        (value := objective()).backward()
        return value.item()

    optimizer.step(value_and_gradient)


def _projected(weights: Tensor, directions: Directions) -> Tensor:
    rows = weights.detach().flatten(0, 1).double().numpy()
    return torch.from_numpy(np.stack(list(map(directions.projected, rows)))).to(weights).view_as(weights)
