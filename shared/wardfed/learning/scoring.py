"""The last sum of a run: histograms of the finished model's scores on the patients who were held out."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from wardfed.evaluation.measurement import Measurement
from wardfed.learning.local import LocalData
from wardfed.learning.model_state import load_state
from wardfed.learning.passes import Passes
from wardfed.learning.private_sum import PrivateSum
from wardfed.learning.state import State, Vector
from wardfed.metrics.histograms import Floats
from wardfed.models.batches import Batches
from wardfed.models.inputs import Examples, values_per_example
from wardfed.models.network import Network
from wardfed.privacy.releases import Population, PrivacyStatement
from wardfed.privacy.workload import Workload, seconds_for
from wardfed.results.model import TrainedModel
from wardfed.study.schema import Study

_ROWS_OF_OVERHEAD = 200

Scorer = Callable[[Tensor, Tensor], Tensor]  # From summaries and tokens to outputs, as a `Network`.


class ScoreHistograms(PrivateSum):
    """Sums histograms of the held-out patients' scores. The total stays in the state, and goes out with the model."""

    contents = "Histograms of the model's scores, from which its figures come"
    one_off = True

    def contribute(self, state: State, local: LocalData) -> Vector:
        network = load_state(state, Network(self.study))
        held_out = on_baseline(local.held_out, self.study, network.baseline)
        outputs = outputs_in_passes(
            network, held_out, local.workloads.get("holdout"), self.study, np.ones(len(held_out), bool)
        )
        return Measurement(self.study).of(held_out, outputs, clipped=math.isfinite(self.clip_norm))

    def seconds(self, state: State, local: LocalData) -> float:
        copying = seconds_for(local.workloads["holdout"].rows * values_per_example(self.study))
        return copying + scoring_seconds(Network(self.study), local, "holdout") + super().seconds(state, local)

    def advance(self, state: State, total: Vector) -> State:
        return state.updated(scores=total)


def on_baseline(examples: Examples, study: Study, baseline: Tensor | None) -> Examples:
    """Puts the labels on the clock of a model's baseline, if it has one. There, events spread evenly over the rows."""
    if baseline is None:
        return examples
    return replace(examples, labels=study.task.on_baseline(torch.from_numpy(examples.labels), baseline).numpy())


def outputs_in_passes(
    scorer: Scorer, examples: Examples, workload: Workload | None, study: Study, is_present: NDArray[np.bool_]
) -> Floats:
    """Returns the outputs, with NaN for the examples that are not present.

    It uses passes as training does: a score on a bin's edge must not cross it for want of another patient.
    """
    batches = Batches(study, examples, torch.device("cpu"))
    passes = Passes(batches, workload).of(np.flatnonzero(is_present[batches.starts]), 1.0)
    return np.where(is_present[:, None], batches.outputs(scorer, passes).numpy(), np.nan).astype(np.float64)


@torch.inference_mode()
def scoring_seconds(scorer: Scorer, local: LocalData, population: Population) -> float:
    """Returns the time allowed to score a population and count its scores, from the workload alone."""
    nobody, workload = local.frozen.take(np.zeros(0, np.intp)), local.workloads[population]
    passes = Passes(Batches(local.study, nobody, torch.device("cpu")), workload)
    scoring = passes.rehearsed_seconds(1.0, lambda batch: scorer(batch.summaries, batch.tokens))
    return 2 * scoring + seconds_for((workload.rows + _ROWS_OF_OVERHEAD) * Measurement(local.study).work_per_row)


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
