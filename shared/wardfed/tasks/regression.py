"""How large an outcome is: one number, learnt in widths of its typical range."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

import numpy as np
from pydantic import Field, model_validator

from wardfed import portable
from wardfed.limits import MOST_WIDTHS
from wardfed.metrics.histograms import PER_WIDTH, REACH, Floats, Histogram, Part, Places
from wardfed.settings import Range
from wardfed.tasks.task import Formula, Labels, Start, Starts, Task, labelled_means

if TYPE_CHECKING:
    from torch import Tensor

    from wardfed.metrics.scores import Figures
    from wardfed.metrics.values import Scale

_BIN = 0.25
_MIDDLES = np.arange(_BIN / 2 - MOST_WIDTHS, MOST_WIDTHS, _BIN)


class Regression(Task):
    """A task whose label is a number, with the usual range `typical`. With `log`, its logarithm is learnt."""

    typical: Range
    log: bool = False
    # With `log`, errors are also counted in the label's unit, up to this. A new study's file gets one by default.
    largest_error: float | None = Field(default=None, ge=1e-9, le=1e18, exclude_if=lambda value: value is None)

    label_sources = ("value", "days-until")
    prediction_name = "value"
    score_scale = "scaled value"
    statistics_share = 0.01

    @model_validator(mode="after")
    def _has_logarithm(self) -> Self:
        if self.log and self.typical[0] <= 0:
            raise ValueError("with log = true, typical must be above 0")
        if self.largest_error and not self.log:
            raise ValueError("largest_error goes with log = true. Without it, errors are in the label's unit already")
        return self

    @property
    def errors_are_factors(self) -> bool:
        return self.log

    @property
    def error_limit(self) -> float | None:
        return self.largest_error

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
        """Returns histograms of the label's side of the middle × the prediction, of the error, and of the label.

        With `largest_error`, a fourth is of the error in the label's unit.
        """
        sides, *others = (0.3, 0.3, 0.2, 0.2) if self.largest_error else (0.35, 0.4, 0.25)
        return [Part(np.eye(2), sides), *(Part(np.ones((1, 2)), share) for share in others)]

    def placed(self, outputs: Floats, labels: Labels) -> list[Places]:
        return self._places(outputs, labels, with_sizes=bool(self.largest_error))

    def exact_places(self, outputs: Floats, labels: Labels) -> list[tuple[int, Places]]:
        """Any model that learns logarithms gets its errors in the label's unit."""
        return list(zip((2, 1, 1, 1), self._places(outputs, labels, with_sizes=self.log), strict=False))

    def metrics(self, parts: Sequence[Histogram], threshold: float, classes: Sequence[int]) -> Figures:
        return self._scale.figures(parts)

    def spreads(self, parts: Sequence[Histogram]) -> dict[str, float]:
        return {"error_gain": self._scale.spread_of_gain(parts)}

    def shares_within(self, parts: Sequence[Histogram], like: Sequence[Histogram], limits: Floats) -> list[Floats]:
        return self._scale.shares_within(parts, like, limits)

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

    @property
    def _scale(self) -> Scale:
        from wardfed.metrics.values import Scale

        return Scale(*self._middle_and_width, self.largest_error or 1.0)

    def _places(self, outputs: Floats, labels: Labels, with_sizes: bool) -> list[Places]:
        actual = PER_WIDTH * self.targets(labels).astype(np.float64)
        predicted, only = (PER_WIDTH * outputs[:, 0]).clip(-REACH, REACH), np.zeros(len(labels), np.intp)
        places = [((actual > 0).astype(np.intp), predicted), (only, predicted - actual), (only, actual)]
        if with_sizes:
            places.append((only, self._scale.place_of(self._scale.unlogged(predicted) - self._scale.unlogged(actual))))
        return places

    def _scaled(self, labels: Tensor) -> Tensor:
        middle, width = self._middle_and_width
        # `xlogy` has no vector kernel on the CPU, so a label's last bit does not depend on its place among the others.
        values = labels.new_ones(()).xlogy(labels.clamp(min=0)) if self.log else labels
        return ((values - middle) / width).clamp(-MOST_WIDTHS, MOST_WIDTHS)
