"""A description's findings as sentences, tables and plots."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from wardfed.analyses.analysis import Findings
from wardfed.analyses.description.counting import Census
from wardfed.analyses.description.table_one import QUARTILES, Row
from wardfed.analyses.description.traits import Values
from wardfed.reporting.exhibits import Axis, Estimate, Interval, Line, Plot, Section, Table
from wardfed.reporting.notation import Notation, Verdict, capitalised, competing_risk_caution, counted
from wardfed.study.description import MOST_CODES

_WITHHELD = Estimate("Withheld", "too uncertain")
_WITHOUT = "Without the outcome"
_CURVES_IN_A_PLOT = 6  # There are so many styles of line.

_Form = Callable[[float], str]
_Cells = list[str | Estimate]
_NamedRow = tuple[str, Row, _Form]


@dataclass(frozen=True)
class View:
    """Writes one description."""

    census: Census
    findings: Findings
    write: Notation

    def verdict(self, sites: int) -> Verdict:
        """Returns the cohort's size, and what a reader must know before the tables."""
        flow, write = self.findings["flow"], self.write
        size = (
            f"The records of the {sites} sites that took part have about {write.estimate('count', flow['records'])} "
            f"patients, and {write.in_full('count', flow['cohort'])} are in the cohort."
        )
        if self.findings["variables"] is None:
            reason = f"{size} That cannot be told from the noise. Check the study against the records, or raise ε."
            return Verdict("bad", "The cohort is too small to describe", reason)
        rows = [row for _, row, _ in (*self._rows(), *self._missing_rows())]
        withheld = sum(one is None for row in rows for one in self._columns(row))
        cautions = [competing_risk_caution(write.task)]
        if withheld:
            cautions.append(
                f"The noise leaves too little of {counted(withheld, 'figure')} to show. A higher privacy.epsilon, "
                "fewer analysis.variables or larger groups would help."
            )
        headline = f"The cohort has about {write.estimate('count', flow['cohort'])} patients"
        return Verdict("plain", headline, f"{size} A description trains no model.", list(filter(None, cautions)))

    def sections(self) -> list[Section]:
        """Returns the flow, and then whatever else could be told."""
        if self.findings["variables"] is None:
            return [self._flow()]
        survival = [self._survival()] if self.findings["survival"] else []
        return [self._flow(), self._table_one(), *self._missing(), *survival]

    @cached_property
    def _groups(self) -> dict[int, str]:
        """The heading of each group that has a column, by its position."""
        grouping, groups = self.census.grouping, self.findings["groups"]
        return {
            at: f"{grouping.title}: {group['level']}"
            for at, group in enumerate(groups)
            if len(groups) > 1 and (at < len(grouping.levels) or group["patients"]["estimate"])
        }

    def _columns(self, row: Row) -> list[Any]:
        return [row["overall"], *(row["groups"][at] for at in self._groups if row["groups"])]

    def _flow(self) -> Section:
        flow = self.findings["flow"]
        steps = [("In the records", flow["records"]), ("Left out", flow["left_out"])]
        steps += [(f"Left out: {reason}", count) for reason, count in flow["reasons"].items()]
        if flow["reasons"] and flow["other_reasons"]["high"]:
            steps.append(("Left out: other reasons, each too rare to tell from the noise", flow["other_reasons"]))
        rows = [(name, _cell(_count, count)) for name, count in (*steps, ("In the cohort", flow["cohort"]))]
        introduction = "Each patient counts once. One who is left out counts under the first reason that applies."
        notes = ["Patients who have opted out are in none of these counts."]
        if flow["left_out"]["estimate"] and not flow["reasons"]:
            notes.append("No one reason is common enough to tell from the noise.")
        table = Table("cohort-flow", ["Patients", "Count, with 95% interval"], rows)
        return Section("flow", "Who is in the cohort", introduction, [table], notes=notes)

    def _rows(self) -> Iterator[_NamedRow]:
        for trait, found in zip(self.census.traits, self.findings["variables"], strict=True):
            if isinstance(trait, Values):
                title, form = trait.title + f" ({trait.unit})" * bool(trait.unit), _form_of(found)
                yield from ((f"{title}, {name.replace('_', ' ')}", found[name], form) for name in QUARTILES)
            else:
                yield from (
                    (f"{trait.title}: {one['level']}", one, _percent) for one in found["levels"][trait.is_flag :]
                )

    def _missing_rows(self) -> list[_NamedRow]:
        pairs = zip(self.census.traits, self.findings["variables"], strict=True)
        outcome = self.write.task.outcome
        return [
            (one.title, found["missing"], _percent) for one, found in pairs if found["missing"] and one.name != outcome
        ]

    @property
    def _headings(self) -> list[str]:
        return ["Variable", "All", *self._groups.values()]

    def _figures(self, rows: Sequence[_NamedRow]) -> list[_Cells]:
        return [[name, *map(partial(_cell, form), self._columns(row))] for name, row, form in rows]

    def _with_differences(self, key: str, rows: Sequence[_NamedRow]) -> list[Table]:
        """Two groups' difference is a last column. More groups' differences have a table of their own."""
        headings, figures, later = self._headings, self._figures(rows), list(self._groups)[1:]
        differences: list[_Cells] = [
            [_cell(_signed, row["differences"][at - 1]) if "differences" in row else "" for at in later]
            for _, row, _ in rows
        ]
        if len(later) <= 1:
            joined = [one + other for one, other in zip(figures, differences, strict=True)]
            return [Table(key, headings + ["Standardised difference"] * len(later), joined)]
        apart = [[own[0], *cells] for own, cells in zip(figures, differences, strict=True) if any(cells)]
        caption = f"Standardised differences from {headings[2]}"
        return [Table(key, headings, figures), Table(f"{key}-differences", headings[:1] + headings[3:], apart, caption)]

    def _table_one(self) -> Section:
        groups, study = self.findings["groups"], self.census.study
        sizes = {"overall": self.findings["flow"]["cohort"], "groups": [group["patients"] for group in groups]}
        shares = {"overall": "", "groups": [group["share"] for group in groups]}
        first: list[_NamedRow] = [("Patients", sizes, _count), ("Share of the cohort", shares, _percent)]
        introduction = "A level's share is of those who have a value."
        if study.variables.series:
            introduction += " Of a repeated measurement, the last value in the window counts."
        introduction += {
            "first": "",
            "each": " Each patient counts once, with their first example in the cohort and its outcome.",
            "hourly": " Each patient counts once, as at their last hour, which may be after the outcome.",
        }[study.task.examples]
        notes = ["The figures describe the whole cohort, so each 95% interval is for the privacy noise alone."]
        if self._groups:
            notes.append(
                "A standardised difference is a later group's mean less the first group's, in standard deviations. "
                "For a number it is that of the values' ranks."
            )
        if any(len(codes.vocabulary) > MOST_CODES for codes in study.variables.codes.values()):
            notes.append(f"Of a vocabulary, only the first {MOST_CODES} codes are counted one by one.")
        tables = self._with_differences("table-1", [*first[: 1 + bool(self._groups)], *self._rows()])
        return Section("table-1", "Table 1", introduction, tables, notes=notes)

    def _missing(self) -> list[Section]:
        introduction = "The share of patients who have no value, or none that is plausible or among the study's levels."
        table = Table("missing", self._headings, self._figures(self._missing_rows()))
        return [Section("missing", "What is missing", introduction, [table])] if table.rows else []

    def _survival(self) -> Section:
        survival, task = self.findings["survival"], self.write.task
        curves = list(zip(self._headings[1:], self._columns(survival), strict=False))
        clock = f"Time ({survival['unit']})" if task.time_columns else f"{capitalised(survival['unit'])} of follow-up"
        marks = [mark["time"] for mark in survival["overall"]["at_risk"]]

        def table(key: str, caption: str, part: str, form: _Form) -> Table:
            by_time = [{point["time"]: point for point in curve[part]} for _, curve in curves]
            rows: list[_Cells] = [[f"{at:,.10g}", *(_cell(form, one.get(at)) for one in by_time)] for at in marks]
            return Table(key, [clock, *(name for name, _ in curves)], rows, caption)

        lowest = min((point["low"] for _, curve in curves for point in curve["points"]), default=0)
        up = Axis.over(_WITHOUT, min(lowest, 0.95), 1, ".0%")
        across = Axis(clock, 0, marks[-1], [one for one in Axis.over("", 0, marks[-1]).ticks if one[0] <= marks[-1]])

        def plot(key: str, title: str, shown: Sequence[tuple[str, Row]]) -> Plot:
            lines = [_steps(curve["points"], name * (key != "survival")) for name, curve in shown]
            alternative = "The share who are without the outcome, against time. The table below has the figures."
            return Plot(key, title, "Kaplan-Meier, with pointwise 95% bands.", alternative, across, up, lines)

        everyone, *groups = curves
        plots = [plot("survival", "All patients", [everyone])]
        for start in range(0, len(groups), _CURVES_IN_A_PLOT):
            key = "survival-by-group" + f"-{start // _CURVES_IN_A_PLOT + 1}" * bool(start)
            plots.append(plot(key, f"By {self.findings['by']}", groups[start : start + _CURVES_IN_A_PLOT]))
        tables = [
            table("survival-estimates", f"{_WITHOUT}, by time", "points", _percent),
            table("at-risk", "Numbers at risk, by time", "at_risk", _count),
        ]
        introduction = (
            f"The share of patients who have not yet had the outcome, {task.outcome}, by Kaplan-Meier's method."
        )
        if not task.time_columns:
            introduction += " Follow-up begins at the end of the window and gap."
        note = (
            "The curves' bands and intervals are for sampling and privacy noise together. A curve ends where too few "
            "are at risk to tell from the noise."
        )
        return Section("survival", "Survival", introduction, tables, plots, [note])


def _steps(points: Sequence[Mapping[str, float]], label: str) -> Line:
    """Returns a curve that keeps each height until the next point."""
    corners = [
        (time, point)
        for point, later in zip(points, [*points[1:], *points[-1:]], strict=True)
        for time in (point["time"], later["time"])
    ]
    line = [(0.0, 1.0)] * bool(points) + [(time, point["estimate"]) for time, point in corners]
    return Line(line, label, [(time, point["low"], point["high"]) for time, point in corners])


def _cell(form: _Form, found: Interval | str | None) -> Estimate | str:
    if found is None or isinstance(found, str):
        return _WITHHELD if found is None else found
    ends = {name: found[name] for name in ("estimate", "low", "high")}
    return Estimate(form(ends["estimate"]), f"{form(ends['low'])} to {form(ends['high'])}", ends)


def _form_of(found: Mapping[str, Row]) -> _Form:
    """Returns how to write a number's quartiles: with the decimals that give their spread two digits."""
    known = [one["estimate"] for name in QUARTILES if (one := found[name]["overall"])] or [0]
    scale = (max(known) - min(known)) or abs(known[0]) or 1
    least = min((abs(one) for one in known if one), default=scale)
    decimals = max(0, 1 - math.floor(math.log10(min(scale, 10 * least)) + 1e-9))
    return lambda value: f"{round(value, decimals) + 0:.{decimals}f}".replace("-", "−")


def _count(value: float) -> str:
    return f"{value:,.0f}"


def _percent(value: float) -> str:
    return f"{value:.1%}"


def _signed(value: float) -> str:
    return f"{round(value, 2) + 0:.2f}".replace("-", "−")
