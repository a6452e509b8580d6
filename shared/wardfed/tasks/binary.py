"""Whether an outcome happens: one logit, and so a risk."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from wardfed import portable
from wardfed.metrics.histograms import Floats, Histogram, Part, Places
from wardfed.tasks.task import Formula, Labels, Levels, Start, Starts, Task, labelled_means

if TYPE_CHECKING:
    from torch import Tensor

    from wardfed.metrics.scores import Figures


class Binary(Task):
    """A task with two outcomes. The label is 1 for a value in `positive`, and 0 for one in `negative`."""

    label_sources = ("value", "occurs")
    prediction_name = "probability"
    score_scale = "log-odds"
    gives_risk = True

    @property
    def label_levels(self) -> dict[str, Levels]:
        return {"negative": self.negative, "positive": self.positive}

    def losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        from torch.nn.functional import binary_cross_entropy_with_logits

        return binary_cross_entropy_with_logits(outputs[..., 0], labels, reduction="none")

    def predictions(self, outputs: Tensor) -> Tensor:
        return outputs[..., 0].sigmoid()

    @property
    def formula(self) -> Formula:
        return Formula("The risk is 1 / (1 + exp(−S)).")

    def parts(self) -> list[Part]:
        """Returns one histogram, of outcome × logit."""
        return [Part(np.eye(2), 1.0)]

    def placed(self, outputs: Floats, labels: Labels) -> list[Places]:
        return [(labels.astype(np.intp), outputs[:, 0])]

    def metrics(self, parts: Sequence[Histogram], threshold: float, classes: Sequence[int]) -> Figures:
        from wardfed.metrics.scores import figures_of_risks

        return figures_of_risks(parts[0], threshold)

    def patient_outcomes(self, labels: Labels, starts: Starts) -> Floats:
        """Returns 1 for a patient who ever has the outcome, and otherwise −1."""
        return 2.0 * np.logical_or.reduceat(labels[:, None] == 1, starts) - 1

    def outcome_statistics(self, labels: Labels, starts: Starts) -> Floats:
        """It runs from −1 to 1 with the share of the patient's examples that have the outcome."""
        return 2 * labelled_means(labels[:, None], labels, starts) - 1

    def start(self, means: Floats, deviation: float) -> Start:
        least = min(max(deviation / 2, 1e-3), 0.5)
        rate = min(max(self.mean_outcome(float(means[0])), least), 1 - least)
        log_odds, curvature = portable.log([rate / (1 - rate)]), rate * (1 - rate)
        return Start(log_odds, curvature, residual=1.0, reach=1.0, rare_residual=max(rate, 1 - rate))

    def mean_outcome(self, mean: float) -> float:
        return min(max((1 + mean) / 2, 0), 1)
