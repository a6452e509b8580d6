"""One sum after the rounds, which moves the intercept so that the mean predicted risk is the cohort's own.

Clipping discounts the patients who surprise the model, and a model's assumptions never quite hold. Both can leave its
mean risk some points too high or too low, and the held-out patients are too few to correct that.
"""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from wardfed.learning.local import LocalData
from wardfed.learning.model_state import load_state
from wardfed.learning.passes import Passes
from wardfed.learning.private_sum import PrivateSum
from wardfed.learning.state import State, Vector
from wardfed.models.batches import Batch
from wardfed.models.network import Network
from wardfed.models.weights import intercepts_of
from wardfed.privacy.clipping import clipped_row_sum

_OF_SLOPE = 1.8  # A risk is steep only where it is far from 0 and 1, so up to this weight no row is longer than 1.
_USUAL_SHIFT, _LONGEST_SHIFT = 0.25, 1.0


class Calibration(PrivateSum):
    """Sums each patient's outcome less their risk, and that risk's slope in the output, for one step of Newton's."""

    contents = "The gap between the predicted and the observed risk, to close it"
    one_off = True
    has_fixed_work = True

    def contribute(self, state: State, local: LocalData) -> Vector:
        network, batches = load_state(state, local.network), local.batches
        passes = Passes(batches, local.workloads.get("train")).of(np.flatnonzero(local.is_present[batches.starts]), 1.0)
        return sum((self._of_pass(network, batch).numpy() for batch in passes), np.zeros(self.length))

    def seconds(self, state: State, local: LocalData) -> float:
        passes = Passes(local.batches, local.workloads["train"])
        return 2 * passes.rehearsed_seconds(1.0, partial(self._of_pass, local.network)) + super().seconds(state, local)

    @torch.no_grad()
    def _of_pass(self, network: Network, batch: Batch) -> Tensor:
        task, outputs = self.study.task, network(batch.summaries, batch.tokens)
        gaps = task.expected_outcomes(batch.labels.nan_to_num(), network.baseline) - task.predictions(outputs)
        slopes = task.predictions(outputs + 0.5) - task.predictions(outputs - 0.5)
        rows = (torch.stack([gaps, _OF_SLOPE * slopes], -1) * ~batch.labels.isnan()[..., None]).sum(1)
        return torch.from_numpy(clipped_row_sum(rows.cpu().numpy(), self.clip_norm))

    def advance(self, state: State, total: Vector) -> State:
        """Takes less of the step where the noise could have made the gap."""
        gap, slope = float(total[0]), max(float(total[1]) / _OF_SLOPE, 0)
        doubt = self.largest_deviation / _USUAL_SHIFT
        shift = gap * slope / (slope * slope + doubt * doubt + 1e-9)
        weights = state["weights"].copy()
        weights[intercepts_of(self.study)] += min(max(shift, -_LONGEST_SHIFT), _LONGEST_SHIFT)
        return state.updated(weights=weights)
