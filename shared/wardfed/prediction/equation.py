"""A linear model as an equation in its variables' own units, with the scaling and centring multiplied out."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from wardfed.limits import MOST_WIDTHS
from wardfed.metrics.histograms import Floats
from wardfed.models.inputs import ELAPSED_HOURS, TOTALLED_SUMMARIES, FeatureLayout
from wardfed.results.model import TrainedModel
from wardfed.study.variables import Number, Static

TOLERANCE = 5e-6  # In the network's output. No one term is further off, for points left out or for digits.
_MOST_COEFFICIENTS = 100_000
_BESIDE_A_STEP = 1e-6  # In widths.
_CURVED_SUMMARIES = ("last", "min", "max", "mean")


class Term(NamedTuple):
    """What is added to each output's score, for one unit of some quantity."""

    variable: str
    quantity: str
    coefficients: Floats
    reach: float = 1.0  # The quantity's largest size, which decides how many digits a coefficient needs.


class Curve(NamedTuple):
    """What is added to each output's score at some values of a quantity. It is straight between, and flat beyond."""

    variable: str
    quantity: str
    values: Floats
    points: Floats  # Values × outputs.
    is_logarithmic: bool = False  # Whether it is straight in the logarithm of the value.


class Equation(NamedTuple):
    """The score is the intercept, plus each term and each curve. Any `damping`, and then the task's formula, follow."""

    intercept: Floats
    terms: list[Term]
    curves: list[Curve]
    cuts: dict[str, tuple[float, float]]  # The range to which a static number is cut, if it has a term and no curve.
    damping: tuple[float, float, float, float] | None  # Strength and knee, then the slope and intercept that follow.
    tolerance: float  # `TOLERANCE` in the score's unit.


def why_no_equation(model: TrainedModel) -> str | None:
    """Returns why the model has no equation, as the rest of a sentence that begins "The model". None if it has one."""
    network, study = model.scorer, model.study
    reasons = {
        "has a neural network beside its linear path": network.backbone,
        "has boosted trees": network.forest,
        "reads text or a signal, which have no named units": study.variables.notes or study.variables.signal,
        "is for a kind of task that gives no formula": not study.task.formula,
        f"has over {_MOST_COEFFICIENTS:,} coefficients": network.wide.weight.numel() > _MOST_COEFFICIENTS,
    }
    if reason := next((reason for reason, holds in reasons.items() if holds), None):
        return reason
    is_finite = all(np.isfinite(tensor.numpy()).all() for tensor in network.state_dict().values())
    return None if is_finite else "has weights that are not finite numbers"


def equation_of(model: TrainedModel) -> Equation:
    """Returns the equation of a model for which `why_no_equation` finds no reason."""
    return _Reader(model).equation()


class _Reader:
    """Reads an equation off a network. After the curves it is affine, so its slopes at one row say all."""

    def __init__(self, model: TrainedModel) -> None:
        self._study, self._layout, network = model.study, FeatureLayout(model.study), model.network().double()
        self._curves, network.curves = network.curves, None
        formula, link = model.study.task.formula, network.link
        assert formula is not None
        shift, scale, self._damping = formula.shift, formula.scale, None
        if link:
            scale, shift = link.recalibration.tolist()
            if link.damping:  # It comes before the recalibration, which then cannot be multiplied out.
                self._damping, scale, shift = (link.damping, link.knee, scale, shift), 1.0, 0.0
        with torch.enable_grad():
            nothing = torch.zeros_like(network.wide.weight, requires_grad=True)
            outputs = (network.inputs(nothing) * network.wide.weight).sum(1) + network.wide.bias + network.logit_offset
            self._slopes: Floats = scale * torch.autograd.grad(outputs.sum(), nothing)[0].numpy().T
        self._intercept: Floats = shift + scale * outputs.detach().numpy()
        self._tolerance = TOLERANCE * formula.scale
        self._cuts: dict[str, tuple[float, float]] = {}

    def equation(self) -> Equation:
        parts = [*self._of_static(), *self._of_series(), *self._of_levels(), *self._of_time()]
        terms, curves = (
            [one for one in parts if isinstance(one, Term)],
            [one for one in parts if isinstance(one, Curve)],
        )
        return Equation(self._intercept, terms, curves, self._cuts, self._damping, self._tolerance)

    def _of_static(self) -> Iterator[Term | Curve]:
        for at, (name, number) in enumerate(self._study.variables.static.items()):
            columns = (self._layout.static[summary].start + at for summary in ("first", "measured"))
            widths, points = self._traced(name, number, *columns)
            values = np.array([number.unscaled(one) for one in widths])
            if len(values) > 2:
                yield Curve(name, "value", values, points, number.log)
                continue
            ends = np.log(values) if number.log else values
            slope = (points[-1] - points[0]) / ((ends[-1] - ends[0]) or 1)
            self._intercept = self._intercept + (at_zero := points[0] - slope * ends[0])
            self._cuts[name] = values[0], values[-1]
            yield Term(name, "ln(value)" if number.log else "value", slope, float(abs(ends).max()))
            yield Term(name, "is not known", -at_zero)

    def _of_series(self) -> Iterator[Term | Curve]:
        layout, variables = self._layout, self._study.variables
        if not variables.series:
            return
        from wardfed.modalities.clinical.numbers import TOTAL_WEIGHT  # It loads polars, which a table's model spares.

        totals = self._slopes[layout.totals] * TOTAL_WEIGHT / math.sqrt(len(variables.series))
        for at, (name, number) in enumerate(variables.series.items()):
            columns = {summary: block.start + at for summary, block in layout.series.items()}
            slopes = {summary: number.weight * self._slopes[column] for summary, column in columns.items()}
            if name in variables.curved:
                flag = columns["measured"]
                (slopes["measured"],) = self._added(np.zeros(1), name, number, columns["last"], flag)
                slopes = {key: one for key, one in slopes.items() if not key.startswith(("abs_", *_CURVED_SUMMARIES))}
                for summary in filter(columns.__contains__, _CURVED_SUMMARIES):
                    widths, points = self._traced(name, number, columns[summary], flag)
                    yield Curve(name, summary, widths, points - slopes["measured"])
            else:
                for summary, slope in zip(TOTALLED_SUMMARIES, totals, strict=False):
                    slopes[summary] = slopes.get(summary, 0) + number.weight * slope
            yield from (Term(name, summary, slope, MOST_WIDTHS) for summary, slope in slopes.items())

    def _of_levels(self) -> Iterator[Term]:
        variables = self._study.variables
        for name, category in variables.categories.items():
            slopes = category.weight * self._slopes[self._layout.levels[name]]
            self._intercept = self._intercept + slopes[0]
            for level, slope in zip(category.levels, slopes, strict=True):
                yield Term(name, f"is {level}", slope - slopes[0])
            yield Term(name, "is not known", -slopes[0])
        for name, codes in variables.codes.items():
            columns = [*codes.vocabulary, *(f"a code of bucket {at}" for at in range(codes.buckets))]
            for code, slope in zip(columns, self._slopes[self._layout.levels[name]], strict=True):
                yield Term(name, f"has {code}", codes.weight * slope)

    def _of_time(self) -> Iterator[Term | Curve]:
        if len(rises := self._slopes[self._layout.elapsed]):
            from wardfed.modalities.clinical.features import ELAPSED_WEIGHT

            points = np.vstack([0 * rises[0], ELAPSED_WEIGHT * rises.cumsum(0)])
            yield Curve("Time", "hours since the start", np.array(ELAPSED_HOURS, np.float64), points)
        for slope in self._slopes[self._layout.earlier]:
            yield Term("Earlier examples", "ln(1 + their number)", slope, math.log1p(self._study.task.most_examples))

    def _traced(self, name: str, number: Number, column: int, flag: int) -> tuple[Floats, Floats]:
        """Returns the widths at which a number's effect bends, and the points that it adds there."""
        middle, width = number.reference
        ends = [math.log(max(end, 1e-300)) if number.log else end for end in number.plausible]
        reach = ((np.array(ends) - middle) / width).clip(-MOST_WIDTHS, MOST_WIDTHS)
        bends = [*reach, *(number.scaled_knots if isinstance(number, Static) else [])]
        if self._curves and name in self._study.variables.curved:
            knots = self._curves.knots[self._study.variables.curved.index(name)].numpy()
            steps = knots[1:][np.diff(knots) <= 0]  # Where two knots coincide, the curve may jump.
            bends += [*np.setdiff1d(knots, steps), *(steps - _BESIDE_A_STEP), *(steps + _BESIDE_A_STEP)]
        widths = np.unique(np.clip(bends, *reach))
        points = self._added(widths, name, number, column, flag)
        kept = _bends_of(widths, points, self._tolerance)
        return widths[kept], points[kept]

    def _added(self, widths: Floats, name: str, number: Number, column: int, flag: int) -> Floats:
        """Returns widths × outputs: what a number adds at each, to the score of a patient who lacks it."""
        rows = np.zeros((len(widths), self._layout.width))
        rows[:, column], rows[:, flag] = widths, 1
        if isinstance(number, Static) and number.knots:
            knots = np.array(number.scaled_knots)
            rows[:, self._layout.knots[name]] = ((widths[:, None] - knots[:-1]) / np.diff(knots)).clip(0, 1)
        rows *= number.weight
        return (self._curves.of_summaries(torch.from_numpy(rows)).numpy() if self._curves else rows) @ self._slopes


def _bends_of(across: Floats, points: Floats, tolerance: float) -> list[int]:
    """Returns the places that are needed to draw the points within the tolerance, with flat ends left off."""
    moved = np.flatnonzero(abs(points - points[0]).max(1) > tolerance)
    if not len(moved):
        return [0, len(points) - 1]
    first = int(moved[0]) - 1
    last = max([first, *np.flatnonzero(abs(points - points[-1]).max(1) > tolerance).tolist()]) + 1
    kept = [first]
    for end in range(first + 2, last + 1):
        start = kept[-1]
        shares = (across[start:end, None] - across[start]) / (across[end] - across[start])
        if abs(points[start] + shares * (points[end] - points[start]) - points[start:end]).max() > tolerance:
            kept.append(end - 1)
    return [*kept, last]
