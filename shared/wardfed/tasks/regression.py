"""How large an outcome is: one number, learnt in widths of its typical range."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

import numpy as np
from pydantic import model_validator

from wardfed import portable
from wardfed.limits import MOST_WIDTHS
from wardfed.metrics.histograms import PER_WIDTH, REACH, Floats, Histogram, Part, Places
from wardfed.settings import Range
from wardfed.tasks.task import Formula, Labels, Start, Starts, Task, labelled_means

if TYPE_CHECKING:
    from torch import Tensor

    from wardfed.metrics.scores import Figures

_BIN = 0.25
_MIDDLES = np.arange(_BIN / 2 - MOST_WIDTHS, MOST_WIDTHS, _BIN)


class Regression(Task):
    """A task whose label is a number, with the usual range `typical`. With `log`, its logarithm is learnt."""

    typical: Range
    log: bool = False

    label_sources = ("value", "days-until")
    prediction_name = "value"
    score_scale = "scaled value"
    statistics_share = 0.01

    @model_validator(mode="after")
    def _has_logarithm(self) -> Self:
        if self.log and self.typical[0] <= 0:
            raise ValueError("with log = true, typical must be above 0")
        return self

    @property
    def errors_are_factors(self) -> bool:
        return self.log

    @property
    def middle_label(self) -> float:
        return self.mean_outcome(0)

    def losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return (outputs[..., 0] - self._scaled(labels)).square() / 2

    def predictions(self, outputs: Tensor) -> Tensor:
        middle, width = self._middle_and_width
        values = middle + width * outputs[..., 0].clamp(-MOST_WIDTHS, MOST_WIDTHS)
        return values.exp() if self.log else values

    def targets(self, labels: Labels) -> Labels:
        import torch

        return self._scaled(torch.from_numpy(labels)).numpy()

    @property
    def formula(self) -> Formula:
        middle, width = self._middle_and_width
        low, high = (f"{middle + side * MOST_WIDTHS * width:.9g}".replace("-", "−") for side in (-1, 1))
        words = f"Cut S to between {low} and {high}. The predicted value is {'exp(S)' if self.log else 'S'}."
        return Formula(words, middle, width)

    def parts(self) -> list[Part]:
        """Returns three histograms: the label's side of the middle × the prediction; the error; and the label."""
        return [Part(np.eye(2), 0.35), Part(np.ones((1, 2)), 0.4), Part(np.ones((1, 2)), 0.25)]

    def placed(self, outputs: Floats, labels: Labels) -> list[Places]:
        actual = PER_WIDTH * self.targets(labels).astype(np.float64)
        predicted, only = (PER_WIDTH * outputs[:, 0]).clip(-REACH, REACH), np.zeros(len(labels), np.intp)
        return [((actual > 0).astype(np.intp), predicted), (only, predicted - actual), (only, actual)]

    def metrics(self, parts: Sequence[Histogram], threshold: float, classes: Sequence[int]) -> Figures:
        from wardfed.metrics.scores import figures_of_values

        return figures_of_values(self._middle_and_width[1], *parts)

    def patient_outcomes(self, labels: Labels, starts: Starts) -> Floats:
        """Returns each patient's mean label, scaled to lie within ±1."""
        return labelled_means(self.targets(labels)[:, None] / MOST_WIDTHS, labels, starts)

    def outcome_statistics(self, labels: Labels, starts: Starts) -> Floats:
        """It is a histogram of the patient's scaled labels."""
        bins = np.searchsorted((_MIDDLES[1:] + _MIDDLES[:-1]) / 2, self.targets(labels))
        return labelled_means(bins[:, None] == np.arange(len(_MIDDLES)), labels, starts)

    def start(self, means: Floats, deviation: float) -> Start:
        shares = np.where(means > 2 * deviation, means, 0.0)
        mean, spread = 0.0, 0.5
        if everyone := portable.total(shares):
            mean = portable.total(shares * _MIDDLES) / everyone
            spread = math.sqrt(portable.total(shares * np.square(_MIDDLES - mean)) / everyone + _BIN * _BIN / 12)
        return Start(np.array([mean]), curvature=1.0, residual=1.5 * spread, reach=0.6 * spread)

    def imagined(self, patients: int, prevalence: float, random: np.random.Generator) -> tuple[Floats, Labels]:
        (middle, width), outputs = self._middle_and_width, random.normal(0, 0.2, patients)
        values = middle + width * random.normal(outputs, 0.22)
        return outputs[:, None], (np.exp(values) if self.log else values).astype(np.float32)

    def mean_outcome(self, mean: float) -> float:
        middle, width = self._middle_and_width
        value = middle + width * MOST_WIDTHS * min(max(mean, -1), 1)
        return math.exp(value) if self.log else value

    @property
    def _middle_and_width(self) -> tuple[float, float]:
        low, high = map(math.log, self.typical) if self.log else self.typical
        return (low + high) / 2, high - low

    def _scaled(self, labels: Tensor) -> Tensor:
        middle, width = self._middle_and_width
        # `xlogy` has no vector kernel on the CPU, so a label's last bit does not depend on its place among the others.
        values = labels.new_ones(()).xlogy(labels.clamp(min=0)) if self.log else labels
        return ((values - middle) / width).clamp(-MOST_WIDTHS, MOST_WIDTHS)
