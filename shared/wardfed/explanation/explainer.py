"""What each modality offers for `wardfed explain`."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from wardfed.explanation.explanation import Explanation
from wardfed.explanation.view import CAUTION, show_explanation
from wardfed.models.inputs import Examples
from wardfed.results.model import TrainedModel

MOST_SHOWN = 10

Rows = NDArray[np.intp]


class Explainer(ABC):
    """Explains one model's predictions. Make one and keep it. Threads may share it."""

    def __init__(self, model: TrainedModel) -> None:
        self.model = model

    @abstractmethod
    def explain(self, examples: Examples, rows: Iterable[int] | None = None) -> list[Explanation]:
        """Explains every row, or `rows`. An hourly row needs its patient's earlier ones among the examples."""

    def show(self, examples: Examples, rows: Rows, *, are_chosen: bool) -> list[str]:
        """Prints the rows' explanations, or only a few unless the user chose them. Returns notes on the rest."""
        if self.model.study.task.is_hourly:  # Each patient's last hour.
            rows = np.compress(np.diff(examples.patients[rows], append=-1) != 0, rows)
        shown = rows if are_chosen else rows[:MOST_SHOWN]
        for explanation in self.explain(examples, shown):
            show_explanation(explanation, self.model)
        print(CAUTION)
        note = f"These are the first {MOST_SHOWN} of {len(rows):,}. Choose with --id, or give --out for all."
        return [note] * (len(shown) < len(rows))


class PageExplainer(Explainer):
    """An explainer that can also write an HTML page."""

    @abstractmethod
    def check_replaceable(self, page: Path) -> None:
        """Raises UserError if the file exists, and is not an earlier such page."""

    @abstractmethod
    def write_page(
        self, page: Path, examples: Examples, rows: Rows, warnings: Sequence[str], *, are_chosen: bool
    ) -> list[str]:
        """Writes what `show` would print, under the model's `warnings`. Returns notes on the rest."""
