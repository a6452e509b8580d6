"""Why a prediction is what it is: its contributions by variable and by time, which add up to its score."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from wardfed.errors import UserError
from wardfed.explanation.attribution import Attributor
from wardfed.explanation.contributions import Contribution, Grouping
from wardfed.models.heads import predictions
from wardfed.models.inputs import Examples
from wardfed.results.model import TrainedModel

_SCALES = {"binary": "log-odds", "multi-class": "centred logit", "regression": "scaled value"}


@dataclass(frozen=True, repr=False)
class Explanation:
    """`baseline` and the contributions add up to `score`. Patient data, and so without a repr."""

    id: str
    hour: int | None  # For an hourly task.
    class_name: str | None  # The likeliest of several classes, which is the one explained.
    prediction: float  # A probability, or a value in the label's unit.
    scale: str  # Of the score and all contributions.
    score: float
    baseline: float  # The score of a record with nothing in it.
    remainder: float  # How far the deep path's integral was off, before it was made to add up.
    _contributions: Callable[[], list[Contribution]] = field(compare=False)

    @property
    def contributions(self) -> list[Contribution]:
        """Of each variable that the record has, the largest first. Built on demand, to save memory."""
        return self._contributions()

    def as_json(self) -> dict[str, Any]:
        keys = {"id": self.id, "hour": self.hour, "class": self.class_name}
        return {key: value for key, value in keys.items() if value is not None} | {
            "prediction": self.prediction,
            "scale": self.scale,
            "score": self.score,
            "baseline": self.baseline,
            "remainder": self.remainder,
            "contributions": [contribution.as_json() for contribution in self.contributions],
        }


class Explainer:
    """Make one for a model and keep it. Threads may share it."""

    def __init__(self, model: TrainedModel) -> None:
        if model.study.model.kind == "mtsan":
            raise UserError("A document's class is explained by its sentences. Run: wardfed screen MODEL PATH")
        self._task, self._attributor, self._grouping = model.study.task, Attributor(model), Grouping(model.study)

    def explain(self, examples: Examples, rows: Iterable[int] | None = None) -> list[Explanation]:
        """Of every row, or of `rows`. An hourly row needs its patient's earlier ones among the examples."""
        wanted = np.arange(len(examples)) if rows is None else np.arange(len(examples))[list(rows)]
        found = dict(self._explained(examples, np.unique(wanted)))
        return [found[row] for row in wanted.tolist()]

    def _explained(self, examples: Examples, rows: NDArray[np.intp]) -> Iterator[tuple[int, Explanation]]:
        task, hours = self._task, examples.hours()
        for shares in self._attributor.shares(examples, rows):
            predicted = predictions(task, torch.from_numpy(shares.outputs)).numpy()
            grouped = self._grouping.of(examples.summaries[shares.rows], shares.summaries, shares.tokens)
            for at, row in enumerate(shares.rows.tolist()):
                yield (
                    row,
                    Explanation(
                        id=str(examples.ids[row]),
                        hour=int(hours[row]) if task.is_hourly else None,
                        class_name=str(task.classes[shares.output[at]]) if task.classes else None,
                        prediction=float(predicted[at].max()),
                        scale=_SCALES[task.kind],
                        score=float(shares.score[at]),
                        baseline=float(shares.baseline[at]),
                        remainder=float(shares.remainder[at]),
                        _contributions=partial(self._grouping.contributions, grouped, at),
                    ),
                )
