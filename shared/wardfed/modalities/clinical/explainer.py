"""Explains a prediction by the study's variables, and by time."""

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
import torch

from wardfed.explanation.attribution import Attributor
from wardfed.explanation.contributions import Grouping
from wardfed.explanation.explainer import Explainer, Rows
from wardfed.explanation.explanation import Explanation
from wardfed.models.inputs import Examples
from wardfed.results.model import TrainedModel


class ClinicalExplainer(Explainer):
    """Adds up the shares of each variable's features."""

    def __init__(self, model: TrainedModel) -> None:
        super().__init__(model)
        self._attributor, self._grouping = Attributor(model), Grouping(model.study)

    def explain(self, examples: Examples, rows: Iterable[int] | None = None) -> list[Explanation]:
        wanted = np.arange(len(examples)) if rows is None else np.arange(len(examples))[list(rows)]
        found = dict(self._explained(examples, np.unique(wanted)))
        return [found[row] for row in wanted.tolist()]

    def _explained(self, examples: Examples, rows: Rows) -> Iterator[tuple[int, Explanation]]:
        task, hours = self.model.study.task, examples.hours()
        for shares in self._attributor.shares(examples, rows):
            predicted = task.predictions(torch.from_numpy(shares.outputs)).numpy()
            grouped = self._grouping.of(examples.summaries[shares.rows], shares.summaries, shares.tokens)
            for at, row in enumerate(shares.rows.tolist()):
                yield (
                    row,
                    Explanation(
                        id=str(examples.ids[row]),
                        hour=int(hours[row]) if task.is_hourly else None,
                        class_name=task.class_names[shares.output[at]] if task.class_levels else None,
                        prediction=float(predicted[at].max()),
                        scale=task.score_scale,
                        score=float(shares.score[at]),
                        baseline=float(shares.baseline[at]),
                        remainder=float(shares.remainder[at]),
                        _contributions=partial(self._grouping.contributions, grouped, at),
                    ),
                )
