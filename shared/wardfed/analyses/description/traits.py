"""What a description counts of each patient. Each trait puts a patient in one cell, by their own example alone."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wardfed.analyses.description.grid import round_numbers
from wardfed.dictionary.titles import level_title, title_of
from wardfed.metrics.histograms import Floats
from wardfed.models.inputs import Examples, FeatureLayout
from wardfed.reporting.exhibits import Axis
from wardfed.study.description import MOST_CODES, MOST_GROUPS, settings_of
from wardfed.study.schema import Study
from wardfed.study.variables import Number
from wardfed.tasks.task import FollowUp, Task

Cells = NDArray[np.intp]

VALUE_CELLS, TIME_CELLS = 2048, 512
_VALUE_DECADES, _TIME_DECADES = 7, 3
_ROUNDING = 1e-6  # A time that stands on a point of the grid belongs to it, though its label is float32.
_AT_ONCE = 2e-9  # The label of a time of 0 is below this.


class Patients(NamedTuple):
    """One row of summaries and one label for each patient."""

    summaries: NDArray[np.float32]
    labels: NDArray[np.float32]

    @classmethod
    def of(cls, examples: Examples, task: Task) -> "Patients":
        """Takes each patient's first example.

        An hourly stay's first hour has seen next to nothing, so it gives its last hour, and whether it ever has the
        outcome or else its first known label.
        """
        starts, labels = examples.starts(), examples.labels
        if not task.is_hourly:
            return cls(examples.summaries[starts], labels[starts])
        first_known = np.minimum.reduceat(np.where(np.isnan(labels), len(labels) - 1, np.arange(len(labels))), starts)
        outcomes = np.fmax.reduceat(labels, starts) if task.gives_risk else labels[first_known]
        return cls(examples.summaries[starts + examples.sizes() - 1], outcomes)


@dataclass(frozen=True)
class Levels:
    """A trait with named levels. With `can_lack`, one more cell is for those who have no value."""

    name: str
    title: str
    levels: list[str]
    cell_of: Callable[[Patients], Cells]
    can_lack: bool = False
    is_flag: bool = False  # Its levels are "not recorded" and "recorded".

    @property
    def cells(self) -> int:
        """The number of cells."""
        return len(self.levels) + self.can_lack


@dataclass(frozen=True)
class Values:
    """A number, counted at the nearest of `points`."""

    name: str
    title: str
    unit: str
    points: Floats
    read: Callable[[Patients], Floats]  # NaN for those who have no value.
    scaled: Callable[[Floats], Floats] = np.asarray  # From the number's unit to that of `read`.
    is_open: bool = False  # Whether the two outermost cells also hold values beyond them.

    @property
    def borders(self) -> Floats:
        """The ends of the cells."""
        return np.concatenate([self.points[:1], self.points[:-1] / 2 + self.points[1:] / 2, self.points[-1:]])

    def cell_of(self, patients: Patients) -> Cells:
        """Returns each patient's cell, or −1. The borders are scaled and not the values, which could round by slot."""
        values = self.read(patients)
        return np.where(np.isnan(values), -1, np.searchsorted(self.scaled(self.borders[1:-1]), values))


@dataclass(frozen=True)
class Times:
    """When and how follow-up ended. Each cell has the times after the point before, up to its own.

    Events fill the cells from the front, and censorings from the back. So those at risk are always one run of cells.
    """

    unit: str
    points: Floats
    marks: Floats  # The points at which tables are made.

    @classmethod
    def of(cls, follow_up: FollowUp) -> "Times":
        """Returns the grid up to the horizon, in the unit of the time column, or else in hours or days."""
        in_days = not follow_up.column and "day" in follow_up.horizon_in_words
        horizon = follow_up.horizon / (24 if in_days else 1)
        marks = np.array([*(tick for tick, _ in Axis.over("", 0, horizon).ticks if tick < horizon), horizon])
        just_before = marks * (1 - 10 * _ROUNDING)  # So that those at risk at a mark are counted exactly.
        points = round_numbers(0, horizon, TIME_CELLS - 2 * len(marks), _TIME_DECADES)
        unit = follow_up.column or ("days" if in_days else "hours")
        return cls(unit, np.unique(np.concatenate([points, marks, just_before])), marks)

    def cell_of(self, patients: Patients) -> Cells:
        """Returns each patient's cell."""
        borders = np.maximum(self.points[:-1] / self.points[-1] * (1 + _ROUNDING), _AT_ONCE)
        at = np.searchsorted(borders, np.abs(patients.labels.astype(np.float64)))
        return np.where(patients.labels > 0, at, 2 * TIME_CELLS - 1 - at)


def grouping_of(study: Study) -> Levels:
    """Returns what divides the cohort. An outcome with too many classes leaves it whole."""
    if by := settings_of(study).grouping(study):
        return _category(study, by)
    if len((outcome := _outcome_levels(study.task)).levels) <= MOST_GROUPS:
        return outcome
    return Levels(outcome.name, outcome.title, ["any"], lambda patients: np.zeros(len(patients.labels), np.intp))


def traits_of(study: Study) -> list[Levels | Values]:
    """Returns the rows of Table 1: the variables, and the outcome unless the groups say it all."""
    variables, task, settings = study.variables, study.task, settings_of(study)
    numbers: dict[str, Number] = {**variables.series, **variables.static}
    traits: list[Levels | Values] = []
    for name in settings.described(study):
        if name in numbers:
            traits.append(_number(study, name, numbers[name], list(numbers).index(name)))
        else:
            traits += [_category(study, name)] if name in variables.categories else _flags(study, name)
    if task.is_numeric:
        low, high = (float(f"{task.mean_outcome(end):.9g}") for end in (-1, 1))
        points, unit = round_numbers(low, high, VALUE_CELLS, _VALUE_DECADES), "days" * (task.label == "days-until")
        title = f"{'Time until ' * bool(unit)}{title_of(task.outcome)}".capitalize()
        traits.append(Values(task.outcome, title, unit, points, lambda one: one.labels.astype(float), is_open=True))
    elif settings.by or task.outputs > MOST_GROUPS:
        traits.append(_outcome_levels(task))
    return traits


def _number(study: Study, name: str, number: Number, position: int) -> Values:
    layout, (middle, width) = FeatureLayout(study), study.reference_of(number)
    source, flag = layout.of_numbers("last", "first")[position], layout.of_numbers("measured", "measured")[position]

    def read(patients: Patients) -> Floats:
        return np.where(patients.summaries[:, flag] > 0, patients.summaries[:, source].astype(np.float64), np.nan)

    def scaled(values: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return number.weight * ((np.log(np.maximum(values, 1e-300)) if number.log else values) - middle) / width

    points = round_numbers(*number.plausible, VALUE_CELLS, _VALUE_DECADES)
    return Values(name, title_of(name), number.unit, points, read, scaled)


def _category(study: Study, name: str) -> Levels:
    category, columns = study.variables.categories[name], FeatureLayout(study).levels[name]

    def cell_of(patients: Patients) -> Cells:
        has = patients.summaries[:, columns] > 0
        return np.where(has.any(1), has.argmax(1), len(category.levels))

    answers = category.answers or [""] * len(category.levels)
    levels = [answer or level_title(name, level) for answer, level in zip(answers, category.levels, strict=True)]
    return Levels(name, title_of(name), levels, cell_of, can_lack=True)


def _flags(study: Study, name: str) -> list[Levels]:
    """Returns whether a patient has any of these codes or notes, and then each of the vocabulary's first codes."""
    layout, codes = FeatureLayout(study), study.variables.codes.get(name)

    def flag(name: str, title: str, columns: slice) -> Levels:
        def cell_of(patients: Patients) -> Cells:
            return np.asarray(patients.summaries[:, columns].any(1), np.intp)

        return Levels(name, title, ["not recorded", "recorded"], cell_of, is_flag=True)

    if not codes:
        return [flag(name, title_of(name), layout.has_notes)]
    listed = enumerate(codes.vocabulary[:MOST_CODES], layout.levels[name].start)
    each = [flag(f"{name}={code}", f"{title_of(name)} {code}", slice(at, at + 1)) for at, code in listed]
    return [flag(name, f"{title_of(name)}, any of the study's codes", layout.levels[name]), *each]


def _outcome_levels(task: Task) -> Levels:
    """A number is parted at the middle of its typical range, and a time by whether the event was seen."""
    borders = [at + 0.5 for at in range(len(task.label_levels) - 1)]
    if task.middle_label is not None:
        middle = float(f"{task.middle_label:.3g}")
        shown = f"{middle:g}" + " days" * (task.label == "days-until")
        levels, borders = [f"under {shown}", f"{shown} or more"], [middle - _ROUNDING * math.fabs(middle)]
    elif task.follow_up:
        levels, borders = ["not seen", "seen"], [0.0]
    elif task.label != "value" or (task.gives_risk and "yes" in task.positive):
        levels = ["no", "yes"]
    else:
        levels = [" or ".join(map(str, values)) for values in task.label_levels.values()]
    title = title_of(task.outcome) + (f" by {task.follow_up.horizon_in_words}" if task.follow_up else "")
    return Levels(task.outcome, title, levels, lambda one: np.searchsorted(borders, one.labels, side="right"))
