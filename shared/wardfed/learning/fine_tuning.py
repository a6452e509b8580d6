"""A finished model, blended with what one site can learn alone. It has no privacy, and stays at that site.

The shared model has seen the site's patients, so their losses flatter it. The blend errs towards it for that reason.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from wardfed.errors import UserError
from wardfed.learning.further_training import train_further
from wardfed.learning.own_regression import fit_regression, fit_shift
from wardfed.models.batches import Batches
from wardfed.models.blending import Line, blend_into
from wardfed.models.directions import Directions
from wardfed.models.inputs import Examples
from wardfed.results.model import TrainedModel

FOLDS = 5
_LEAST_PATIENTS = 50
_MOST_VALUES = 2**25  # In the regression's inputs and scores. Beyond it, a sample of the examples is used.
_OWN_SHARES = [step / 10 for step in range(11)]
# A change is kept if its gain is so many standard errors. For one fitted number, 1 is a test at about 5%.
_EVIDENCE_FOR_A_SHIFT, _EVIDENCE_FOR_EPOCHS = 1.0, 2.0
_EVIDENCE_FOR_A_SHARE = 0.5  # The gain of a share that is one standard error from zero.
_EVIDENCE_FOR_A_RISK = 2.0  # Standard errors between the site's mean risk and the shared model's.
_LONGEST_SHIFT, _HALVINGS = 10.0, 24


class Tuned(NamedTuple):
    """A fine-tuned model, what went into it, and the mean loss of an example of the `judged` patients."""

    model: TrainedModel
    own: Line  # The site's own regression.
    is_shifted: bool  # Whether the shared model was moved to the site's rate or mean of the outcome.
    epochs: int  # Of further training. Zero unless they clearly helped.
    own_share: float
    judged: int
    loss_before: float
    loss_alone: float
    loss_after: float

    @property
    def is_new(self) -> bool:
        """Whether it differs from the shared model."""
        return bool(self.is_shifted or self.epochs or self.own_share)


def fine_tune(model: TrainedModel, examples: Examples, device: torch.device, most_epochs: int) -> Tuned:
    """Adapts the shared model to the examples where that clearly helps, and blends it with their own regression."""
    examples = examples.labelled()
    if (patients := len(examples.starts())) < _LEAST_PATIENTS:
        raise UserError(f"Fine-tuning needs {_LEAST_PATIENTS} patients with a label, and there are {patients}.")
    if np.nanmin(examples.labels) == np.nanmax(examples.labels):
        raise UserError("All of these patients have the same outcome, so they teach nothing. Use the shared model.")
    rows = _SiteRows(model, examples)
    everyone, held_back = torch.ones(len(rows.folds), dtype=torch.bool), rows.folds == 0
    scores = shared = rows.scores(model)

    shift = fit_shift(scores, rows.losses)
    if is_shifted := rows.gain(scores, scores + shift, everyone) > _EVIDENCE_FOR_A_SHIFT:
        model, scores = blended(model, 1, Line(torch.zeros(()), shift)), scores + shift

    trained, epochs = train_further(model, examples, rows.patient_folds == 0, device, most_epochs)
    if epochs and rows.gain(scores, after := rows.scores(trained), held_back) > _EVIDENCE_FOR_EPOCHS:
        model, scores, judged = trained, after, held_back  # It has now been fitted to the other folds.
    else:
        epochs, judged = 0, everyone

    usual = shared.mean(0).expand_as(shared)
    usual = usual + fit_shift(usual, rows.losses)
    own, alone = fit_regression(rows.inputs, rows.losses, usual[0], rows.folds, Directions(model.study))
    # With a handful of events a constant can have the least loss, and it would rank nobody.
    shares = _OWN_SHARES if rows.mean_loss(alone, everyone) < rows.mean_loss(usual, everyone) else [0.0]
    best = min(shares, key=lambda share: rows.mean_loss(scores.lerp(alone, share), judged))
    # A small site's best share is often luck, so it is shrunk by its evidence, as James and Stein shrink a mean.
    evidence = max(rows.gain(scores, scores.lerp(alone, best), judged), _EVIDENCE_FOR_A_SHARE)
    share = round(best * (1 - (_EVIDENCE_FOR_A_SHARE / evidence) ** 2), 1)
    line = own.scaled(share)
    if model.study.task.calibration_share:  # The least loss does not give such a task the right mean risk.
        risk, is_shifted = rows.mean_risk(shared)
        line = line._replace(biases=line.biases + rows.shift_to(risk, scores.lerp(alone, share)))
    return Tuned(
        model=blended(model, 1 - share, line),
        own=own,
        is_shifted=is_shifted,
        epochs=epochs,
        own_share=share,
        judged=len(rows.patients[judged].unique()),
        loss_before=rows.mean_loss(shared, judged),
        loss_alone=rows.mean_loss(alone, judged),
        loss_after=rows.mean_loss(scores.lerp(alone, share), judged),
    )


def blended(model: TrainedModel, share: float, line: Line) -> TrainedModel:
    """Returns a model without privacy, whose score is `share` times this one's plus the line's."""
    blend_into(network := model.network(), share, line)
    return TrainedModel.of(model.study, None, network)


class _SiteRows:
    """A site's labelled examples, in folds of whole patients. Scores are a network's outputs before its link."""

    def __init__(self, model: TrainedModel, examples: Examples) -> None:
        network, random = model.network().requires_grad_(False), np.random.default_rng(0)
        self._task, self._link, self._baseline = model.study.task, network.link, network.baseline
        self._batches = Batches(model.study, examples, torch.device("cpu"))
        most = _MOST_VALUES // (examples.summaries.shape[1] + FOLDS * self._task.outputs)
        self._rows = np.sort(random.permutation(np.flatnonzero(~np.isnan(examples.labels)))[:most])
        patients = np.repeat(np.arange(self._batches.patients), examples.sizes())[self._rows]
        self.patient_folds: NDArray[np.intp] = random.permutation(self._batches.patients) % FOLDS
        self.patients, self.folds = torch.from_numpy(patients), torch.from_numpy(self.patient_folds[patients])
        self.inputs = network.inputs(torch.from_numpy(examples.summaries[self._rows]))
        self._outcomes = labels = torch.from_numpy(examples.labels[self._rows, None])
        self._labels = labels if network.baseline is None else self._task.on_baseline(labels, network.baseline)

    def scores(self, model: TrainedModel) -> Tensor:
        network = model.network()
        network.link = None
        return self._batches.outputs(network)[self._rows].clone()

    def losses(self, scores: Tensor) -> Tensor:
        return self._task.losses(self._link(scores) if self._link else scores, self._labels.expand(scores.shape[:2]))

    def mean_loss(self, scores: Tensor, among: Tensor) -> float:
        return float(self.losses(scores[:, None])[among].double().mean())

    def gain(self, before: Tensor, after: Tensor, among: Tensor) -> float:
        """Returns by how many standard errors the loss falls."""
        return self._in_standard_errors((self.losses(before[:, None]) - self.losses(after[:, None]))[:, 0], among)

    def mean_risk(self, shared: Tensor) -> tuple[float, bool]:
        """Returns the mean risk to aim at, and whether it is the site's own, because the shared one is clearly off."""
        risks, seen = self._task.predictions(shared), self._task.expected_outcomes(self._outcomes[:, 0], self._baseline)
        is_off = abs(self._in_standard_errors(seen - risks, self.folds >= 0)) > _EVIDENCE_FOR_A_RISK
        return float((seen if is_off else risks).mean()), is_off

    def shift_to(self, risk: float, scores: Tensor) -> float:
        """Returns what must be added to the scores for this mean risk."""
        shift = 0.0
        for step in (_LONGEST_SHIFT / 2**halving for halving in range(1, _HALVINGS)):
            shift += step if self._task.predictions(scores + shift).mean() < risk else -step
        return shift

    def _in_standard_errors(self, values: Tensor, among: Tensor) -> float:
        """Returns how far the values' mean is above zero, where each patient is one observation."""
        by_patient = self.patients[among].unique(return_inverse=True)[1].bincount(values[among].double())
        return float(by_patient.mean() * math.sqrt(len(by_patient)) / by_patient.std().clamp(min=1e-6))
