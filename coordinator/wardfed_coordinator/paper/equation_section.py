"""A model's equation as steps and tables, with just the digits that a reader with a calculator needs."""

import math
from collections.abc import Iterator

import numpy as np

from wardfed.limits import MOST_WIDTHS
from wardfed.metrics.histograms import Floats
from wardfed.prediction.equation import Curve, Equation, Term, equation_of, why_no_equation
from wardfed.reporting.exhibits import Section, Table
from wardfed.results.model import TrainedModel
from wardfed.study.schema import Study
from wardfed.study.variables import Number

_KEY, _TITLE = "equation", "The model's equation"
_MOST_DIGITS = 15


def equation_section(model: TrainedModel) -> Section:
    """Returns the model's equation, with its steps as the notes. If it has none, the introduction says why."""
    if reason := why_no_equation(model):
        instead = "To let others use it, share its folder, or a graph that “wardfed export” writes in the ONNX format."
        return Section(_KEY, _TITLE, f"There is none to print: the model {reason}. {instead}")
    study, equation = model.study, equation_of(model)
    tables = [_numbers(study, equation), _terms(study, equation), _curves(study, equation), _summaries(study, equation)]
    introduction = (
        "These steps give what “wardfed predict” gives, but for rounding. The coefficients hold privacy noise"
    )
    if not model.privacy:
        introduction = (
            "These steps give what “wardfed predict” gives, but for rounding. The coefficients serve to predict"
        )
    introduction += ", and are no estimates of effects: an “associations” study gives those, with intervals."
    return Section(_KEY, _TITLE, introduction, [one for one in tables if one.rows], notes=list(_steps(study, equation)))


def _steps(study: Study, equation: Equation) -> Iterator[str]:
    variables, formula = study.variables, study.task.formula
    assert formula is not None
    if variables.static or variables.categories:
        yield (
            "Take each number in its unit. One outside its plausible range is not known, nor is a level that is not "
            "listed. Of several values in the window, the first counts. Cut each number to its “Cut to” range."
        )
    if variables.series:
        yield (
            "For each plausible reading of a series, work out z = (value − middle) / width, with ln(value) where its "
            f"scale is logarithmic, and cut z to between −{MOST_WIDTHS:g} and {MOST_WIDTHS:g}. Its summaries follow "
            "from those z. A series without a reading adds nothing."
        )
    for name, codes in variables.codes.items():
        buckets = f" Any other's bucket is the CRC-32 of those, in lower case, modulo {codes.buckets}."
        yield (
            f"A code of {name} is known by its first {codes.characters} letters and digits, and counts once."
            + buckets * bool(codes.buckets)
        )
    yield (
        "The score S is the intercept, plus each term times its coefficient. A term that begins with “is” or “has” is "
        "1 if it is true, and otherwise 0. If a variable is not known, only its term “is not known” counts."
    )
    if equation.curves:
        yield (
            "Add each curve's points to S. Between two listed values, interpolate in a straight line, in ln(value) "
            "where the curve says so. Below the first or above the last, take that one's points. The curve of a "
            "number that is not known adds 0."
        )
    if equation.damping:
        strength, knee, slope, intercept = equation.damping
        yield f"Damp it: replace S by S − {_plain(strength)} × ln(1 + exp(S {_signed(-knee)}))."
        yield f"Recalibrate it: replace S by {_plain(slope, 1e-7)} × S {_signed(intercept)}."
    yield formula.words


def _numbers(study: Study, equation: Equation) -> Table:
    series = study.variables.series
    slopes = {term.variable: term for term in equation.terms if term.quantity in ("value", "ln(value)")}
    curves = {curve.variable: curve for curve in equation.curves if curve.quantity == "value"}

    def row(name: str, number: Number) -> list[str]:
        cut, scale = "", [_plain(one, 1e-7 * number.reference[1]) if name in series else "" for one in number.reference]
        if name in curves:
            values = [value for value, _ in _rows_of(curves[name], equation.tolerance)]
            cut = f"{values[0]} to {values[-1]}"
        elif ends := equation.cuts.get(name):
            within = equation.tolerance / (float(abs(slopes[name].coefficients).max()) + equation.tolerance)
            within = min(within, number.reference[1] / 100)
            cut = " to ".join(_plain(end, within * (end if number.log else 1)) for end in ends)
        plausible, is_log = " to ".join(map(_plain, number.plausible)), "logarithmic" if number.log else "linear"
        return [name, number.unit, plausible, cut, is_log, *(scale if series else [])]

    headings = ["Variable", "Unit", "Plausible", "Cut to", "Scale", *(["Middle", "Width"] if series else [])]
    rows = [row(name, number) for name, number in (study.variables.static | series).items()]
    return Table("equation-numbers", headings, rows, "The equation's numbers")


def _terms(study: Study, equation: Equation) -> Table:
    rows = [
        [term.variable, term.quantity, *_fixed(term.coefficients, equation.tolerance / max(term.reach, 1e-9))]
        for term in (Term("Intercept", "", equation.intercept), *equation.terms)
    ]
    return Table(
        "equation-terms", ["Variable", "Term", *_of_outputs(study, "Coefficient")], rows, "The equation's terms"
    )


def _curves(study: Study, equation: Equation) -> Table:
    rows = [
        [curve.variable, curve.quantity + ", interpolated in ln(value)" * curve.is_logarithmic, value, *points]
        for curve in equation.curves
        for value, points in _rows_of(curve, equation.tolerance)
    ]
    headings = ["Variable", "Curve of", "At", *_of_outputs(study, "Points")]
    return Table("equation-curves", headings, rows, "The equation's curves")


def _rows_of(curve: Curve, tolerance: float) -> Iterator[tuple[str, list[str]]]:
    """Gives a value more digits where the curve beside it is steep, or another value is near."""
    gaps = np.diff(np.log(curve.values) if curve.is_logarithmic else curve.values)
    rises = abs(np.diff(curve.points, axis=0)).max(1)
    leeway = np.pad(gaps * tolerance / (rises + 10 * tolerance), 1, constant_values=np.inf)
    for value, points, within in zip(curve.values, curve.points, np.minimum(leeway[:-1], leeway[1:]), strict=True):
        yield _plain(value, within * (value if curve.is_logarithmic else 1)), _fixed(points, tolerance)


def _summaries(study: Study, equation: Equation) -> Table:
    rows = []
    if series := study.variables.series:
        from wardfed.modalities.clinical.numbers import summaries_in_words

        used = {one.quantity for parts in (equation.terms, equation.curves) for one in parts if one.variable in series}
        rows = [[name, words] for name, words in summaries_in_words(study.task).items() if name in used]
    return Table("equation-summaries", ["Summary", "It is"], rows, "The summaries of a series")


def _of_outputs(study: Study, heading: str) -> list[str]:
    return [f"{heading} for {name}" for name in study.task.class_names] or [heading]


def _fixed(values: Floats, within: float) -> list[str]:
    decimals = max(0, math.ceil(-math.log10(2 * within) - 1e-9))
    return [f"{value:z.{decimals}f}".replace("-", "−") for value in values]


def _plain(value: float, within: float = 0.0) -> str:
    """Returns the number with the fewest digits that leave it within that distance."""
    shorter = (float(f"{value:.{digits}g}") for digits in range(1, _MOST_DIGITS))
    return f"{next((one for one in shorter if abs(one - value) <= within), value):z.{_MOST_DIGITS}g}".replace("-", "−")


def _signed(value: float) -> str:
    return f"{'−' if value < 0 else '+'} {_plain(abs(value), 1e-7)}"
