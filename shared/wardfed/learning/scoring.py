"""The last sum of a run: histograms of the finished model's scores on the patients who were held out."""

import math
from dataclasses import replace

import numpy as np
import torch

from wardfed.evaluation.measurement import Measurement
from wardfed.learning.local import LocalData
from wardfed.learning.model_state import load_state
from wardfed.learning.passes import Passes
from wardfed.learning.private_sum import PrivateSum
from wardfed.learning.state import State, Vector
from wardfed.models.batches import Batches
from wardfed.models.inputs import Examples
from wardfed.models.network import Network
from wardfed.privacy.releases import PrivacyStatement
from wardfed.privacy.workload import seconds_for
from wardfed.results.model import TrainedModel

_ROWS_OF_OVERHEAD = 200


class ScoreHistograms(PrivateSum):
    """Sums histograms of the held-out patients' scores. The total stays in the state, and goes out with the model."""

    contents = "Histograms of the model's scores, from which its figures come"
    one_off = True

    def contribute(self, state: State, local: LocalData) -> Vector:
        batches, passes = self._passes(held_out := local.held_out, local)
        network = load_state(state, Network(self.study))
        outputs = batches.outputs(network, passes.of(np.arange(batches.patients), 1.0))
        if network.baseline is not None:  # On its clock, events spread evenly over the histogram's rows.
            labels = self.study.task.on_baseline(torch.from_numpy(held_out.labels), network.baseline)
            held_out = replace(held_out, labels=labels.numpy())
        clipped = math.isfinite(self.clip_norm)
        return Measurement(self.study).of(held_out, outputs.numpy().astype(np.float64), clipped=clipped)

    @torch.inference_mode()
    def seconds(self, state: State, local: LocalData) -> float:
        nobody = local.frozen.take(np.zeros(0, np.intp))
        network, (_, passes) = Network(self.study), self._passes(nobody, local)
        scoring = passes.rehearsed_seconds(1.0, lambda batch: network(batch.summaries, batch.tokens))
        counting = seconds_for(
            (local.workloads["holdout"].rows + _ROWS_OF_OVERHEAD) * Measurement(self.study).work_per_row
        )
        return 2 * scoring + counting + super().seconds(state, local)

    def _passes(self, examples: Examples, local: LocalData) -> tuple[Batches, Passes]:
        """Batches as training does, since a score on a bin's edge must not cross it for want of another patient."""
        batches = Batches(self.study, examples, torch.device("cpu"))
        return batches, Passes(batches, local.workloads.get("holdout"))

    def advance(self, state: State, total: Vector) -> State:
        return state.updated(scores=total)


def evaluated_model(
    network: Network, privacy: PrivacyStatement | None, scores: Vector, deviation: float
) -> TrainedModel:
    """Returns the model, recalibrated if it gives a risk. It carries the histograms, for the sites to sign."""
    from wardfed.evaluation.estimates import is_telling  # SciPy is slow to load, and only the end of a run needs it.
    from wardfed.evaluation.recalibration import Recalibration

    study, evaluation = network.study, {"total": scores, "deviation": deviation}
    overall = Measurement(study).opened(scores, deviation)[0][0]
    if network.link and is_telling(overall, study.task):
        evaluation["recalibration"] = recalibration = Recalibration.from_histogram(overall)
        network.link.recalibration.copy_(torch.tensor([recalibration.slope, recalibration.intercept]))
    return TrainedModel.of(study, privacy, network, evaluation)
