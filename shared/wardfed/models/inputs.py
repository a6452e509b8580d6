"""What a network reads: one row per example, in a layout that follows from the study alone."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wardfed.study.schema import Study
from wardfed.study.variables import Variables
from wardfed.tasks.task import Task

STATIC_SUMMARIES = ("first", "measured")
# Each of these is summed over all series, as severity scores do: one strong input survives noise that
# would drown its many weak parts.
TOTALLED_SUMMARIES = ("abs_last", "abs_mean", "abs_worst", "last_beyond_normal", "count")
# An hourly example knows how far it has come between each two of these hours.
ELAPSED_HOURS = (0, 3, 8, 16, 24, 36, 48, 60, 72, 120, 240)

Rows = NDArray[np.intp] | NDArray[np.bool_]


class Design(NamedTuple):
    """The parts of a study that decide its features."""

    task: Task
    variables: Variables


class FeatureLayout:
    """Where each feature stands in a row of summaries."""

    def __init__(self, study: Study | Design) -> None:
        variables, self.width = study.variables, 0
        summaries = dict.fromkeys(["last", "measured", *variables.summaries])
        self.series = {name: self._next(len(variables.series)) for name in summaries if name != "totals"}
        self.static = {name: self._next(len(variables.static)) for name in STATIC_SUMMARIES}
        self.knots = {name: self._next(len(one.knots) - 1) for name, one in variables.static.items() if one.knots}
        self.totals = self._next(len(TOTALLED_SUMMARIES) if variables.series and "totals" in summaries else 0)
        self.levels = {name: self._next(len(category.levels)) for name, category in variables.categories.items()}
        self.levels |= {name: self._next(codes.width) for name, codes in variables.codes.items()}
        self.embedding = self._next(variables.notes.width if variables.notes else 0)
        self.has_notes = self._next(1 if variables.notes else 0)
        self.signal = self._next(len(variables.signal.summary_names) if variables.signal else 0)
        self.elapsed = self._next(len(ELAPSED_HOURS) - 1 if study.task.is_hourly else 0)
        self.earlier = self._next(1 if study.task.examples == "each" and variables.count_earlier else 0)
        # A curved static number's second and third features. They are zero until the network fills them.
        self.curves = {name: self._next(2) for name in variables.curved if name in variables.static}

    def _next(self, columns: int) -> slice:
        self.width += columns
        return slice(self.width - columns, self.width)

    def of_numbers(self, series_summary: str, static_summary: str) -> NDArray[np.intp]:
        """Returns the columns of one summary of each series, followed by those of one of each static number."""
        columns: NDArray[np.intp] = np.r_[self.series[series_summary], self.static[static_summary]]
        return columns

    def presence(self, summaries: NDArray[np.float32]) -> NDArray[np.bool_]:
        """Says whether each row knows anything of each of the study's variables, as rows × variables."""
        blocks = [block for block in (*self.levels.values(), self.has_notes, self.signal) if block.stop > block.start]
        measured = summaries[:, self.of_numbers("measured", "measured")] > 0
        return np.column_stack([measured, *(summaries[:, block].any(1) for block in blocks)])


def summary_width(study: Study) -> int:
    """Returns the number of columns in one example's row of summaries."""
    return FeatureLayout(study).width


def token_shape(study: Study) -> tuple[int, int]:
    """Returns the number and width of one example's tokens. Only a network reads any."""
    return study.model.token_shape(study.task, study.variables) if study.runs_network else (study.task.tokens, 0)


def token_width(study: Study) -> int:
    """Returns the number of columns in one token, or 0 if the model reads no tokens."""
    return token_shape(study)[1]


def values_per_example(study: Study) -> int:
    """Returns how many input values one example has, in its summaries and tokens together."""
    return summary_width(study) + math.prod(token_shape(study))


def activations_per_example(study: Study) -> int:
    """Returns about how many values one example takes inside the network, if there is one."""
    if not study.runs_network:
        return 0
    trees = study.trees.count if study.trees else 0
    return study.model.activations(study.task, study.variables) + trees + len(study.task.class_levels)


def values_per_patient(study: Study) -> int:
    """Returns the most values that a patient takes in training, where all their examples are in one pass."""
    return study.task.examples_per_patient * (values_per_example(study) + activations_per_example(study))


def starts_of(patients: NDArray[np.int64]) -> NDArray[np.intp]:
    """Returns the index of each patient's first row, where a patient's rows stand together."""
    return np.flatnonzero(np.diff(patients, prepend=-1))


@dataclass(frozen=True, repr=False)
class Examples:
    """The features and labels of some patients, with one row for each example.

    A patient's rows stand together, in the order of time. It is patient data, and has no repr, so that it cannot end up
    in a log by accident.
    """

    ids: NDArray[np.object_]
    patients: NDArray[np.int64]  # Equal for the rows of one patient, and only for those.
    summaries: NDArray[np.float32]  # rows × summary_width
    tokens: NDArray[np.float32]  # rows × tokens × token_width
    labels: NDArray[np.float32]  # NaN where the outcome is not known. A class is its position in the study.
    patient_ids: NDArray[np.object_] = field(default_factory=lambda: np.empty(0, object))  # By default, `ids`.

    def __post_init__(self) -> None:
        if not len(self.patient_ids):
            object.__setattr__(self, "patient_ids", self.ids)

    @classmethod
    def joined(cls, parts: Sequence["Examples"]) -> "Examples":
        """Concatenates sets of examples, which must have no patient in common."""
        if len(parts) == 1:
            return parts[0]
        arrays = {one.name: np.concatenate([getattr(part, one.name) for part in parts]) for one in fields(cls)}
        sizes = np.concatenate([part.sizes() for part in parts])
        return replace(cls(**arrays), patients=np.repeat(np.arange(len(sizes)), sizes))

    def __len__(self) -> int:
        return len(self.ids)

    def starts(self) -> NDArray[np.intp]:
        """Returns the index of each patient's first row."""
        return starts_of(self.patients)

    def sizes(self) -> NDArray[np.intp]:
        """Returns each patient's number of rows."""
        return np.diff(self.starts(), append=len(self))

    def hours(self) -> NDArray[np.intp]:
        """Returns, for each row, how many of its patient's rows come before it."""
        return np.arange(len(self)) - np.repeat(self.starts(), self.sizes())

    def take(self, rows: Rows) -> "Examples":
        """Returns the rows that the indices or the mask select. A patient's rows must stay together."""
        return Examples(*(getattr(self, one.name)[rows] for one in fields(self)))

    def labelled(self) -> "Examples":
        """Returns the patients who have a label, with all their rows, so that no hour is missing from a sequence."""
        has_label = np.repeat(np.logical_or.reduceat(~np.isnan(self.labels), self.starts()), self.sizes())
        return self if has_label.all() else self.take(has_label)

    def patient_means(self, values: NDArray[np.float32]) -> NDArray[np.float64]:
        """Averages values that have one row for each example into one row for each patient."""
        starts = self.starts()
        if len(starts) == len(self):
            return values.astype(np.float64)
        means: NDArray[np.float64] = np.add.reduceat(values, starts) / self.sizes()[:, None]
        return means
