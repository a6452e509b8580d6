"""A beat's explanation for a person: the table and the plot, on a terminal or as a page."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wardfed.explanation.view import CAUTION, percent
from wardfed.files import refuse_to_replace, writing_to
from wardfed.modalities.ecg.explanation import BeatExplanation, Part
from wardfed.modalities.ecg.settings import BEFORE, RATE, SAMPLES
from wardfed.pages import Pages
from wardfed.terminal.printing import escape_terminal, print_table

_CLASS_TITLES = {"N": "normal", "S": "supraventricular", "V": "ventricular", "F": "fusion", "Q": "paced or unknown"}
_LEAST_STRENGTH, _MOST_MEASURES = 0.05, 4
_LINES, _SAMPLES_PER_COLUMN = 11, 2
_TICKS_MS = (-200, 0, 200, 400)
_PLOT_HEIGHT = 200
_PAGE_MARK = b'<meta name="generator" content="wardfed explain">'


class Row(NamedTuple):
    """One line of an explanation's table, with a cell for each class."""

    title: str
    value: str
    cells: list[str]


def show_beat(beat: BeatExplanation) -> None:
    """Prints a beat's class, a plot of it in characters, and the table of its rules and measures."""
    print(escape_terminal(_headline(beat)))
    if beat.traces.size:
        print(*_plot_in_letters(*_leads(beat)[0]), sep="\n")
    print(*(f"{part.title}: {part.value}" for part in beat.conditions), sep="\n")
    rules, measures, totals = _rows(beat)
    print_table(
        [*(escape_terminal(name).rjust(6) for name in beat.classes), "", "rules, by strength, then measures"],
        ([*(cell.rjust(6) for cell in row.cells), row.value, row.title] for row in rules + measures + totals),
    )
    print()


def check_page_replaceable(path: Path) -> None:
    """Raises UserError if the path holds anything but an earlier page of explanations."""
    refuse_to_replace(path, "explanation page", unless=lambda head: _PAGE_MARK in head[:1024])


def write_page(path: Path, beats: Sequence[BeatExplanation], study_name: str, warnings: Sequence[str]) -> None:
    """Writes the beats' explanations, with their plots and the warnings, as one HTML page."""
    shown = [
        {
            "headline": _headline(beat),
            "beat": beat,
            "rows": _rows(beat),
            "plots": [_polylines(*lead) for lead in _leads(beat)] if beat.traces.size else [],
        }
        for beat in beats
    ]
    ticks = [(round(100 * _sample_at(time) / (SAMPLES - 1), 1), time) for time in _TICKS_MS]
    page = Pages(__package__).render(
        "beats.html", name=study_name, beats=shown, ticks=ticks, warnings=warnings, caution=CAUTION
    )
    with writing_to(path):
        path.write_text(page, encoding="utf-8")


def _headline(beat: BeatExplanation) -> str:
    name = beat.classes[beat.likeliest]
    title = f" ({_CLASS_TITLES[name]})" if name in _CLASS_TITLES else ""
    return f"{beat.id}. Class {name}{title}, {percent(beat.probabilities[beat.likeliest])}"


def _rows(beat: BeatExplanation) -> tuple[list[Row], list[Row], list[Row]]:
    """Returns the rows of the rules, of the measures, and of the sum. What is not shown singly is shown together."""

    def row(title: str, value: str, scores: NDArray[np.float64]) -> Row:
        return Row(title, value, [f"{score:+z.2f}" for score in scores])

    def rows(parts: list[Part], shown: int, what: str, value: str = "") -> list[Row]:
        rest = [part.scores for part in parts[shown:]]
        others = [row(f"{len(rest)} other {what}", value, np.sum(rest, axis=0))] if rest else []
        return [row(part.title, part.value, part.scores) for part in parts[:shown]] + others

    fired = sum(strength >= _LEAST_STRENGTH for strength in beat.strengths)
    totals = [
        row("Baseline", "", beat.baseline),
        row("Total", "", beat.scores),
        Row("Probability", "", [f"{probability:.1%}" for probability in beat.probabilities]),
    ]
    rules = rows(beat.rules, fired, "rules", f"{sum(beat.strengths[fired:]):.0%}")
    return rules, rows(beat.measures, _MOST_MEASURES, "measures"), totals


def _leads(beat: BeatExplanation) -> list[tuple[NDArray[np.float32], NDArray[np.float32]]]:
    """Returns each lead's beat and usual beat."""
    return [(own, own - difference) for own, difference in beat.traces.reshape(-1, 2, SAMPLES)]


def _heights(own: NDArray[np.float32], usual: NDArray[np.float32], most: int) -> NDArray[np.intp]:
    """Returns the heights of both traces, on one scale from 0 at the top to `most`."""
    both = np.stack([own, usual])
    heights: NDArray[np.intp] = np.rint(most * (both.max() - both) / max(np.ptp(both), 1e-6)).astype(np.intp)
    return heights


def _polylines(own: NDArray[np.float32], usual: NDArray[np.float32]) -> list[str]:
    return [" ".join(f"{x},{y}" for x, y in enumerate(line)) for line in _heights(own, usual, _PLOT_HEIGHT)]


def _plot_in_letters(own: NDArray[np.float32], usual: NDArray[np.float32]) -> Iterator[str]:
    cells = np.full((_LINES, SAMPLES // _SAMPLES_PER_COLUMN), " ")
    for mark, heights in zip(".#", _heights(own, usual, _LINES - 1)[::-1], strict=True):
        for column in range(cells.shape[1]):
            reached = heights[column * _SAMPLES_PER_COLUMN : (column + 1) * _SAMPLES_PER_COLUMN + 1]
            cells[reached.min() : reached.max() + 1, column] = mark
    yield from ("".join(line).rstrip() for line in cells)
    axis = ""
    for time in _TICKS_MS:
        axis = axis.ljust(round(_sample_at(time) / _SAMPLES_PER_COLUMN)) + f"|{time}"
    yield f"{axis} ms"
    yield "# this beat   . the record's usual beat"


def _sample_at(milliseconds: int) -> float:
    return BEFORE + milliseconds * RATE / 1000
