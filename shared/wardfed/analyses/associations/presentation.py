"""A regression's findings as a verdict, a table and a forest plot."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from wardfed.analyses.analysis import Findings
from wardfed.analyses.associations.design import Design
from wardfed.analyses.associations.inference import ESTIMATED, NOT_CONVERGED, NOT_ESTIMABLE, SWAMPED
from wardfed.dictionary.titles import level_title
from wardfed.reporting.exhibits import Axis, Dot, Estimate, Interval, Line, Plot, Section, Table
from wardfed.reporting.notation import Notation, Verdict, capitalised, counted
from wardfed.tasks.wording import joined

Coefficient = Mapping[str, Any]

_ENDS = "estimate", "low", "high"
_MOST_NAMED, _MOST_PLOTTED = 6, 12
_MANY_LEFT_OUT = 0.2
_WIDEST_RATIO = 32
_ROW_HEIGHT = 0.125
_REASONS = {
    NOT_ESTIMABLE: (
        "The data, or what the noise leaves of them, cannot tell such a term from the others: a level may be empty or "
        "rare, terms may be collinear, or a term may separate the outcomes. Name fewer variables in analysis.terms."
    ),
    NOT_CONVERGED: (
        "The fit had not settled by its last step, as happens with extreme values or where a term separates the "
        "outcomes. Narrow the variable's plausible range, or leave it out."
    ),
}


def verdict(design: Design, findings: Findings, sites: int, write: Notation) -> Verdict:
    """Says how many terms were estimated, on whom, and which were not."""
    coefficients, what = findings["coefficients"], design.family.ratio or "coefficient"
    having = {
        status: [one["term"] for one in coefficients if one["status"] == status] for status in (SWAMPED, *_REASONS)
    }
    events = (
        f", of whom about {write.estimate('count', findings['events'])} had the outcome" if findings["events"] else ""
    )
    reason = (
        f"A {design.regression} regression of {design.study.task.outcome} was fitted over {sites} sites, on about "
        f"{write.estimate('count', findings['patients'])} {write.members}{events}. Each term is adjusted for the "
        "others, and its interval holds both sampling error and the privacy noise."
    )
    cautions = [
        f"{status.capitalize()}: {_named(having[status])}. {why}" for status, why in _REASONS.items() if having[status]
    ]
    if having[SWAMPED]:
        cautions.append(
            f"The noise swamps {_named(having[SWAMPED])}: it more than doubles the interval. Read the interval, and "
            "not the estimate. Fewer terms, more patients or a larger ε would narrow it."
        )
    if (
        findings["lacking"]
        and (left_out := findings["left_out"])
        and left_out["low"] > _MANY_LEFT_OUT * _everyone(findings)
    ):
        lacking = sorted(findings["lacking"], key=lambda name: -findings["lacking"][name]["estimate"])
        cautions.append(
            f"About {left_out['estimate'] / _everyone(findings):.0%} of the cohort is left out for lack of a variable, "
            f"most often {lacking[0]}, and may differ from the rest. Leave such variables out of analysis.terms, or "
            'set analysis.missing = "indicator".'
        )
    clear = sum(one["status"] == ESTIMATED for one in coefficients)
    if not (clear or having[SWAMPED]):
        return Verdict("bad", f"No {what} could be estimated", reason, cautions)
    if clear == len(coefficients):
        return Verdict("plain", f"{counted(clear, what)} with 95% interval{'s' * (clear > 1)}", reason, cautions)
    return Verdict("unsure", f"{clear} of {counted(len(coefficients), what)} could be estimated well", reason, cautions)


def methods(design: Design, write: Notation) -> str:
    """Returns the sentences for a paper's methods."""
    gaps = "A missing value had an indicator term." if design.settings.keeps_gaps else "Only complete cases were used."
    baseline = " by the Poisson likelihood, with a flexible baseline hazard," * bool(design.study.task.follow_up)
    return (
        f"A {design.regression} regression on {joined(design.settings.variables(design.study), 'and')} was fitted"
        f"{baseline} by Newton steps on noised sums of bounded scores, with one intercept for all sites. {gaps} Each "
        f"95% interval is a Wald one, with the robust (sandwich) variance by {write.member} plus that of the noise."
    )


def sections(design: Design, findings: Findings, write: Notation) -> list[Section]:
    """Returns the coefficients, and then who is in the regression."""
    coefficients, ratio, outcome = findings["coefficients"], design.family.ratio, design.study.task.outcome
    headings = ["Term", "For", *[f"{capitalised(ratio)}, with 95% interval"] * bool(ratio)]
    headings += ["Coefficient" if ratio else "Coefficient, with 95% interval", "Noise"]
    rows: list[list[str | Estimate]] = [
        [one["term"], _basis(design, one), *[_cell(one, is_ratio=True)] * bool(ratio), _cell(one), _noise(one)]
        for one in coefficients
    ]
    introduction = f"A coefficient is the difference in {outcome}, in {write.unit}, with the other terms held fixed."
    if ratio:
        by = f", up to {design.study.task.follow_up.horizon_in_words}" if design.study.task.follow_up else ""
        introduction = (
            f"Each {ratio} is for {outcome}{by}, with the other terms held fixed. Its natural logarithm is the "
            "coefficient."
        )
    notes = [
        "Noise says how many times wider the privacy noise makes an interval. The variance of sampling is the robust "
        f"(sandwich) one, by {write.member}. An association is not a cause, unless the variable was randomised."
    ]
    if findings["long_tails"]:
        notes.append(
            f"A few {write.members} lie far out in {_named(findings['long_tails'])}. Such a term gets more noise. "
            "Where one or two extreme values decide a plain fit, this one follows the other patients."
        )
    title = f"{capitalised(ratio or 'coefficient')}s"
    tables, plots = [Table("coefficients", headings, rows)], _forest_plots(design, findings)
    return [Section("coefficients", title, introduction, tables, plots, notes), _cohort(findings, write)]


def _cohort(findings: Findings, write: Notation) -> Section:
    counts = {
        "In the regression": findings["patients"],
        "Of those, with the outcome": findings["events"],
        "Left out for lack of a variable": findings["left_out"],
    }
    counts |= {f"Lacking {name}": count for name, count in findings["lacking"].items() if count["low"] > _clear(count)}
    rows = [(name, write.cell("count", count)) for name, count in counts.items() if count]
    introduction = f"Only {write.members} who have every variable are in the regression: the complete cases."
    if not findings["left_out"]:
        introduction = f"A {write.member} who lacks a variable stays in. That gap has a term of its own, not shown."
    notes = ["These intervals are for the privacy noise alone. A gap that the noise could hide is not listed."]
    table = Table("analysed", [write.members.capitalize(), "Count, with 95% interval"], rows)
    return Section("analysed", "Who is in the regression", introduction, [table], notes=notes)


def _forest_plots(design: Design, findings: Findings) -> list[Plot]:
    """A number is plotted for a round step near its spread, since one unit may be too small to see."""
    ratio, shown, spanned = design.family.ratio, [], []
    for one in findings["coefficients"]:
        if one["estimate"] is not None:
            step = _round_step(findings["spreads"][one["variable"]]) if one["against"] is None else 1.0
            basis = _basis(design, one, step) + ", swamped" * (one["status"] == SWAMPED)
            shown.append((f"{one['term']}, {basis}", _ends(one, step, is_ratio=bool(ratio))))
            spanned += [shown[-1][1]] * (one["status"] == ESTIMATED)
    if not shown:
        return []
    what, nothing = capitalised(ratio or "coefficient"), float(bool(ratio))
    # A swamped interval would squeeze the others, so the axis need only reach its estimate.
    everything = [value for _, ends in shown for value in ends.values()]
    needed = [ends["estimate"] for _, ends in shown] + [value for ends in spanned for value in ends.values()]
    low, high = (pick(nothing, *(needed if spanned else everything)) for pick in (min, max))
    across = _ratio_axis(what, low, high) if ratio else Axis.over(what, low, high)
    caption = f"Dots are estimates, and lines 95% intervals. The dashed line, at {nothing:g}, is no association."
    if min(everything) < across.low or max(everything) > across.high:
        caption += " An interval that reaches the edge goes on beyond it."
    count, plots = math.ceil(len(shown) / _MOST_PLOTTED), []
    size = math.ceil(len(shown) / count)
    for part in range(count):
        own = shown[part * size : (part + 1) * size]
        key, title = (f"forest-{part + 1}", f"Forest plot, part {part + 1}") if count > 1 else ("forest", "Forest plot")
        dots = [Dot(ends, len(own) - at - 0.7, label) for at, (label, ends) in enumerate(own)]
        lines = [Line([(nothing, 0), (nothing, len(own))], is_reference=True)]
        alternative = f"{what}s of {counted(len(own), 'term')}. The table has their figures."
        up = Axis("", 0, len(own))
        plots.append(Plot(key, title, caption, alternative, across, up, lines, dots, _ROW_HEIGHT * len(own)))
    return plots


def _ratio_axis(title: str, low: float, high: float) -> Axis:
    if low >= 0.8 and high <= 1.25:
        return Axis(title, 0.8, 1.25, [(one, f"{one:g}") for one in (0.8, 0.9, 1, 1.1, 1.25)], is_logarithmic=True)
    first = min(math.floor(math.log2(max(low, 1 / _WIDEST_RATIO))), -1)
    last = max(math.ceil(math.log2(min(high, _WIDEST_RATIO))), 1)
    powers = [power for power in range(first, last + 1) if last - first < 7 or power % 2 == 0]
    ticks = [(2.0**power, f"{2.0**power:.3g}" if power > -3 else f"1/{2**-power}") for power in powers]
    return Axis(title, 2.0**first, 2.0**last, ticks, is_logarithmic=True)


def _basis(design: Design, one: Coefficient, step: float = 1.0) -> str:
    """Says what a term's figure is for: a step of a number, or one level against another."""
    name, against = one["variable"], one["against"]
    if against is None:
        return f"+{step:,g} {design.numbers[name].unit}".strip()
    level = one["term"].removeprefix(f"{name}=")
    titled = f"{title} " if (title := level_title(name, level)) != level else ""
    return f"{titled}against {level_title(name, against)}"


def _ends(one: Coefficient, step: float = 1.0, *, is_ratio: bool) -> Interval:
    return {end: math.exp(min(step * one[end], 700)) if is_ratio else step * one[end] for end in _ENDS}


def _cell(one: Coefficient, *, is_ratio: bool = False) -> Estimate:
    if one["estimate"] is None:
        return Estimate(one["status"].capitalize())
    ends = _ends(one, is_ratio=is_ratio)
    margin = min(ends["high"] - ends["estimate"], ends["estimate"] - ends["low"])
    decimals = max(1 - math.floor(math.log10(max(margin, 1e-300))), 2 * is_ratio)  # Two digits of the margin.
    form = f",.{decimals}f" if decimals < 9 and max(map(abs, ends.values())) < 1e9 else ".6g"
    estimate, low, high = (format(ends[end], form).replace("-", "−") for end in _ENDS)
    return Estimate(estimate, f"{low} to {high}", ends)


def _noise(one: Coefficient) -> str:
    return "" if one["widening"] is None else f"×{one['widening']:,.1f}" + ", swamped" * (one["status"] == SWAMPED)


def _round_step(spread: float) -> float:
    power = 10.0 ** math.floor(math.log10(spread))
    return max(digit * power for digit in (0.5, 1, 2, 5) if digit * power <= spread)


def _clear(count: Interval) -> float:
    """Among many variables, some interval would miss zero by chance. So a gap must clear it by half a margin."""
    return (count["high"] - count["estimate"]) / 2


def _everyone(findings: Findings) -> float:
    return float(findings["patients"]["estimate"] + findings["left_out"]["estimate"])


def _named(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + f" and {more} more" * (more > 0)
