"""`wardfed explain` for heartbeats."""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from wardfed.explanation.explainer import MOST_SHOWN, PageExplainer, Rows
from wardfed.explanation.explanation import Explanation
from wardfed.explanation.view import CAUTION
from wardfed.modalities.ecg.explanation import BeatExplanation, explain_beat
from wardfed.modalities.ecg.view import check_page_replaceable, show_beat, write_page
from wardfed.models.inputs import Examples

_MOST_ON_A_PAGE = 40


class BeatExplainer(PageExplainer):
    """Shows which rules fired for a beat, beside a plot of it."""

    def explain(self, examples: Examples, rows: Iterable[int] | None = None) -> list[Explanation]:
        return [one.in_general_form() for one in self.in_full(examples, rows)]

    def in_full(self, examples: Examples, rows: Iterable[int] | None = None) -> list[BeatExplanation]:
        """Explains every row, or `rows`, for all classes."""
        network = self.model.scorer
        return [explain_beat(network, examples, row) for row in (range(len(examples)) if rows is None else rows)]

    def show(self, examples: Examples, rows: Rows, *, are_chosen: bool) -> list[str]:
        beats, notes = self._some(examples, rows, len(rows) if are_chosen else MOST_SHOWN)
        for beat in beats:
            show_beat(beat)
        print(CAUTION)
        return notes

    def check_replaceable(self, page: Path) -> None:
        check_page_replaceable(page)

    def write_page(
        self, page: Path, examples: Examples, rows: Rows, warnings: Sequence[str], *, are_chosen: bool
    ) -> list[str]:
        beats, notes = self._some(examples, rows, len(rows) if are_chosen else _MOST_ON_A_PAGE)
        write_page(page, beats, self.model.study.name, warnings)
        print(f"Wrote {len(beats):,} explanations to {page}.", file=sys.stderr)
        return notes

    def _some(self, examples: Examples, rows: Rows, most: int) -> tuple[list[BeatExplanation], list[str]]:
        """Explains at most so many beats, taking each class in turn, since most beats are normal and all alike."""
        if len(rows) <= most:
            return self.in_full(examples, rows), []
        classes, turns = self.model.predict(examples)[rows].argmax(1), np.zeros(len(rows), np.intp)
        for one in np.unique(classes):
            turns[classes == one] = np.arange(np.count_nonzero(classes == one))
        note = (
            f"These are {most} of {len(rows):,} beats, the first of each predicted class. "
            "Choose with --id, or give --out FILE.csv for all."
        )
        return self.in_full(examples, sorted(rows[turns.argsort(kind="stable")[:most]])), [note]
