"""Which of several classes an example is in: a logit for each."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from wardfed import portable
from wardfed.metrics.histograms import Floats, Histogram, Part, Places, class_values
from wardfed.tasks.task import Formula, Labels, Levels, Start, Starts, Task, check_distinct, labelled_means

if TYPE_CHECKING:
    from torch import Tensor

    from wardfed.metrics.scores import Figures


class MultiClass(Task):
    """A task with several outcomes. The label is a class's position in `classes`."""

    classes: Annotated[Levels, Field(min_length=2)]
    class_weights: list[Annotated[float, Field(ge=0.1, le=10)]] = Field(default=[], max_length=1000)

    prediction_name = "probabilities"
    score_scale = "centred logit"

    @model_validator(mode="after")
    def _weights_suit_classes(self) -> Self:
        check_distinct(self.classes, "classes")
        if self.class_weights and len(self.class_weights) != len(self.classes):
            raise ValueError("give as many class_weights as classes, or class_weights = []")
        return self

    @property
    def class_levels(self) -> Levels:
        return self.classes

    @property
    def label_levels(self) -> dict[str, Levels]:
        return {str(level): [level] for level in self.classes}

    @property
    def output_offsets(self) -> list[float]:
        """A weighted loss is least where each class's odds are its true odds times its weight.

        The network takes this tilt off and only the loss puts it back, so all else that reads it gets the true odds.
        """
        return [-math.log(weight) for weight in self.class_weights] or super().output_offsets

    def losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        from torch.nn.functional import cross_entropy

        if not self.class_weights:
            return cross_entropy(outputs.mT, labels.long(), reduction="none")
        # The largest counts as 1. Clipping would take back the rest of a larger one, and the tilt would be too steep.
        weights = outputs.new_tensor(self.class_weights) / max(self.class_weights)
        tilted = outputs - outputs.new_tensor(self.output_offsets)
        return cross_entropy(tilted.mT, labels.long(), weights, reduction="none")

    def predictions(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(-1)

    @property
    def formula(self) -> Formula:
        return Formula(
            "Each class has its own S. Its probability is exp(S), divided by the sum of all classes' exp(S)."
        )

    def parts(self) -> list[Part]:
        """Returns, for each class, membership × its logit against the rest, and then true class × predicted class."""
        classes = np.eye(self.outputs)
        return [*(Part(np.stack([1 - one, one]), 0.5 / self.outputs) for one in classes), Part(classes, 0.5)]

    def placed(self, outputs: Floats, labels: Labels) -> list[Places]:
        against_rest = [
            ((labels == one).astype(np.intp), outputs[:, one] - np.logaddexp.reduce(np.delete(outputs, one, 1), 1))
            for one in range(self.outputs)
        ]
        return [*against_rest, (labels.astype(np.intp), class_values(self.outputs)[outputs.argmax(1)])]

    def metrics(self, parts: Sequence[Histogram], threshold: float, classes: Sequence[int]) -> Figures:
        from wardfed.metrics.scores import macro_figures

        return macro_figures(parts, classes)

    def patient_outcomes(self, labels: Labels, starts: Starts) -> Floats:
        """Returns the share of each patient's examples that are in each class."""
        return labelled_means(labels[:, None] == np.arange(self.outputs), labels, starts)

    def start(self, means: Floats, deviation: float) -> Start:
        shares = np.maximum(means, min(max(deviation, 1e-3), 1.0))
        shares = shares / portable.total(shares)
        curvature = 2 * float((shares * (1 - shares)).max())
        outputs, of_rarest = portable.log(shares * self.outputs), 1.4 * float(shares.max())
        return Start(outputs, curvature, residual=1.25, reach=1.0, rare_residual=of_rarest)

    def imagined(self, patients: int, prevalence: float, random: np.random.Generator) -> tuple[Floats, Labels]:
        """The first class has the prevalence, and the others share the rest."""
        shares = np.append(prevalence, np.full(self.outputs - 1, (1 - prevalence) / (self.outputs - 1)))
        labels = random.choice(self.outputs, patients, p=shares)
        return np.log(shares) + random.normal(np.eye(self.outputs)[labels]), labels.astype(np.float32)

    def mean_outcome(self, mean: float) -> float:
        return min(max(mean, 0), 1)
