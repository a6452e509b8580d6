"""From the shares of a network's inputs to the contributions of a study's variables."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wardfed.dictionary.titles import level_title, title_of
from wardfed.explanation.attribution import Doubles
from wardfed.explanation.values import Reading, Scale
from wardfed.models.inputs import TOTALLED_SUMMARIES, FeatureLayout
from wardfed.study.schema import Study

WHOLE_WINDOW, LATEST, SPAN = "whole window", "latest readings", "hours"

_OF_LATEST = {"last", "abs_last", "last_beyond_normal", "abs_late_mean", "recent", "renewed"}
_OF_MEASURING = {"measured", "count", "recent", "renewed"}
_READINGS = {"last": "latest", "min": "lowest", "max": "highest"}


class Period(NamedTuple):
    """A series' contribution from one stretch of time. Hours count from the index event."""

    period: str
    contribution: float
    from_hour: int | None = None
    to_hour: int | None = None

    def __str__(self) -> str:
        return f"hours {self.from_hour} to {self.to_hour}" if self.period == SPAN else self.period

    def as_json(self) -> dict[str, Any]:
        """Returns the period as a JSON object. Only a span of hours has `from` and `to`."""
        if self.period == SPAN:
            return {"period": SPAN, "from": self.from_hour, "to": self.to_hour, "contribution": self.contribution}
        return {"period": self.period, "contribution": self.contribution}


class Contribution(NamedTuple):
    """How much one variable adds to a score, with the patient's values and the parts by time or by code."""

    variable: str
    name: str
    contribution: float
    unit: str = ""
    readings: tuple[tuple[str, Reading], ...] = ()  # The `latest`, `lowest` and `highest` of a series, or the `first`.
    level: str | None = None
    from_measuring: float | None = None  # The part due to whether, when and how often a number was measured.
    by_time: tuple[Period, ...] = ()
    by_code: tuple[tuple[str, float], ...] = ()

    def as_json(self) -> dict[str, Any]:
        """Returns the contribution as a JSON object, without the parts that its variable lacks."""
        table: dict[str, Any] = {"variable": self.variable, "name": self.name, "contribution": self.contribution}
        if self.readings:
            table["unit"], table["from_measuring"] = self.unit, self.from_measuring
            table["readings"] = {
                which: {"value": value, "comparator": comparator} for which, (value, comparator) in self.readings
            }
        if self.level is not None:
            table["level"] = self.level
        if self.by_time:
            table["by_time"] = [period.as_json() for period in self.by_time]
        if self.by_code:
            table["by_code"] = [{"code": code, "contribution": share} for code, share in self.by_code]
        return table


class Grouped(NamedTuple):
    """Some rows' features and shares, with each series' shares gathered."""

    features: NDArray[np.float32]
    shares: Doubles
    whole: Doubles  # rows × series, like the next two
    latest: Doubles
    measuring: Doubles
    spans: Doubles  # rows × series × tokens
    untraced: Doubles  # rows


class Grouping:
    """Gathers the shares of a network's inputs into one contribution for each of a study's variables."""

    def __init__(self, study: Study) -> None:
        self._task, self._variables, self._layout = study.task, study.variables, FeatureLayout(study)
        self._titles = {name: title_of(name) for name in study.variables.names}
        numbers = study.variables.series | study.variables.static
        self._scales = {name: Scale(number) for name, number in numbers.items()}
        self._weights = np.array([number.weight for number in study.variables.series.values()])
        self._is_totalled = ~np.isin(list(study.variables.series), study.variables.curved)
        self._levels = {
            name: [level_title(name, level) for level in category.levels]
            for name, category in study.variables.categories.items()
        }

    def of(self, features: NDArray[np.float32], shares: Doubles, of_tokens: Doubles) -> Grouped:
        """Gathers each series' shares, from some rows' features and the shares of their summaries and tokens."""
        layout, rows, series = self._layout, len(features), len(self._weights)
        parts = [(name, shares[:, block]) for name, block in layout.series.items()]
        untraced = np.zeros(rows)
        if layout.totals.stop > layout.totals.start:
            terms = self._terms_of_totals(features)
            for name, share in zip(TOTALLED_SUMMARIES, shares[:, layout.totals].T, strict=True):
                # A total is a plain sum, so each series has the part of its share that it has of the sum.
                own = terms.get(name, np.zeros((rows, series))) * self._is_totalled
                total = own.sum(1)
                parts.append((name, own * (share / total.clip(1e-30))[:, None]))
                untraced += share * (total == 0)
        whole, latest, measuring = np.zeros((3, rows, series))
        for name, part in parts:
            (latest if name in _OF_LATEST else whole)[:] += part
            if name in _OF_MEASURING:
                measuring += part
        spans = np.zeros((rows, series, 0))
        if of_tokens.shape[2]:
            of_means, of_flags = of_tokens[..., :series].mT, of_tokens[..., series:].mT
            spans, measuring = of_means + of_flags, measuring + of_flags.sum(2)
        return Grouped(features, shares, whole, latest, measuring, spans, untraced)

    def _terms_of_totals(self, features: NDArray[np.float32]) -> dict[str, Doubles]:
        """Returns each series' term in those totals whose terms follow from the study's other summaries."""
        have = {name: features[:, block].astype(np.float64) for name, block in self._layout.series.items()}
        last = np.abs(have["last"])
        terms = {"abs_last": last, "last_beyond_normal": np.maximum(last - self._weights / 2, 0)}
        if "mean" in have:
            terms["abs_mean"] = np.abs(have["mean"])
        if "min" in have and "max" in have:
            terms["abs_worst"] = np.maximum(have["max"], -have["min"])
        return terms | have

    def contributions(self, grouped: Grouped, row: int) -> list[Contribution]:
        """Returns one row's contributions, the largest in size first."""
        features, shares = grouped.features[row], grouped.shares[row]
        found = [
            *self._of_series(grouped, row),
            *self._of_static(features, shares),
            *self._of_words(features, shares),
            *self._of_context(shares, float(grouped.untraced[row])),
        ]
        return sorted(found, key=lambda one: -abs(one.contribution))

    def _of_series(self, grouped: Grouped, row: int) -> Iterator[Contribution]:
        blocks, features = self._layout.series, grouped.features[row]
        shown = [(which, features[blocks[name]].tolist()) for name, which in _READINGS.items() if name in blocks]
        whole, latest, measuring, spans = (
            part[row].tolist() for part in (grouped.whole, grouped.latest, grouped.measuring, grouped.spans)
        )
        hours = [self._hours(token) for token in range(grouped.spans.shape[2])]
        measured = features[blocks["measured"]].tolist()
        for at, (name, number) in enumerate(self._variables.series.items()):
            if measured[at]:
                by_hours = [Period(SPAN, share, *span) for share, span in zip(spans[at], hours, strict=True) if share]
                yield Contribution(
                    name,
                    self._titles[name],
                    whole[at] + latest[at] + sum(spans[at]),
                    number.unit,
                    readings=tuple((which, self._scales[name].reading(values[at])) for which, values in shown),
                    from_measuring=measuring[at],
                    by_time=(Period(WHOLE_WINDOW, whole[at]), Period(LATEST, latest[at]), *by_hours),
                )

    def _hours(self, token: int) -> tuple[int, int]:
        task = self._task
        if task.is_hourly:
            return token - 1 if token else -task.lookback_hours, token
        length = task.span_hours // task.tokens
        return token * length - task.lookback_hours, (token + 1) * length - task.lookback_hours

    def _of_static(self, features: NDArray[np.float32], shares: Doubles) -> Iterator[Contribution]:
        layout = self._layout
        for at, (name, number) in enumerate(self._variables.static.items()):
            first, measured = layout.static["first"].start + at, layout.static["measured"].start + at
            if features[measured]:
                curve = sum(shares[blocks.get(name, slice(0))].sum() for blocks in (layout.knots, layout.curves))
                yield Contribution(
                    name,
                    self._titles[name],
                    float(shares[first] + shares[measured] + curve),
                    number.unit,
                    readings=(("first", self._scales[name].reading(float(features[first]))),),
                    from_measuring=float(shares[measured]),
                )

    def _of_words(self, features: NDArray[np.float32], shares: Doubles) -> Iterator[Contribution]:
        layout, variables = self._layout, self._variables
        for name, block in layout.levels.items():
            present = {at: float(shares[block.start + at]) for at in features[block].nonzero()[0].tolist()}
            if present and name in variables.categories:
                (level,), share = present, float(shares[block].sum())  # A tree may ask about a level that it lacks.
                yield Contribution(name, self._titles[name], share, level=self._levels[name][level])
            elif present:
                known = variables.codes[name].vocabulary
                by_code = tuple(
                    (known[at] if at < len(known) else f"bucket {at - len(known)}", share)
                    for at, share in present.items()
                )
                yield Contribution(name, self._titles[name], sum(present.values()), by_code=by_code)
        if variables.notes and features[layout.has_notes].any():
            name = variables.notes.code
            share = float(shares[layout.embedding].sum() + shares[layout.has_notes].sum())
            yield Contribution(name, self._titles[name], share)

    def _of_context(self, shares: Doubles, untraced: float) -> Iterator[Contribution]:
        """Yields the contributions that belong to no variable. Their keys have brackets, which no name has."""
        for variable, name, share in (
            ("(elapsed)", "Time since the start", float(shares[self._layout.elapsed].sum())),
            ("(earlier)", "Number of earlier stays", float(shares[self._layout.earlier].sum())),
            ("(totals)", "All series together", untraced),
        ):
            if share:
                yield Contribution(variable, name, share)
