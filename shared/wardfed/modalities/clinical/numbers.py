"""Measurements as summaries and tokens."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from wardfed.data.cohort.tally import Tally
from wardfed.data.columns import Integers, changes
from wardfed.limits import MOST_WIDTHS
from wardfed.modalities.clinical.timeline import Timeline
from wardfed.models.inputs import TOTALLED_SUMMARIES, FeatureLayout, token_width
from wardfed.study.schema import Study
from wardfed.tasks.task import Task

_LATE_SHARE = 0.25  # `abs_late_mean` covers this last part of the window.
_LATE_HOURS = 6  # For an hourly task, it covers these hours up to the latest reading.
_RECENT_HOURS = 8  # `recent` falls from 1 to 1/e in this time after a reading.
_WORK_UP_HOURS = (8, 16)  # `renewed` sets in between these: later, a test means that someone is worried.
TOTAL_WEIGHT = 3.0
_UNCUT_WIDTHS = 1e30  # Every summary of such values still fits a float32.
_BITS = 16  # Enough for a variable's position.

Floats = NDArray[np.floating]


@dataclass(frozen=True, repr=False)
class Readings:
    """Distinct readings, ordered by window, variable, time and value, whatever their order in the source."""

    window: Integers
    variable: Integers
    hour: NDArray[np.float64]
    value: NDArray[np.float32]

    @classmethod
    def scaled(cls, values: pl.DataFrame, study: Study, tally: Tally) -> "Readings":
        """Returns the plausible readings among `values`, in reference widths from normal, and counts all in `tally`."""
        names, numbers = study.variables.names, study.variables.numbers
        window, variable, hour, reading = (
            values[name].to_numpy() for name in ("window", "variable", "hour", "numeric_value")
        )
        is_number = (variable < len(numbers)) & ~np.isnan(reading)
        frame = pl.DataFrame([part[is_number] for part in (window << _BITS | variable, hour, reading)], orient="col")
        group, *rest = (column.to_numpy() for column in frame.sort(frame.columns))
        found, is_new = cls(group >> _BITS, group & (2**_BITS - 1), *rest), changes(group, *rest)

        def count_in(counter: Counter[str], variables: Integers) -> None:
            counter.update(dict(zip(names, np.bincount(variables).tolist(), strict=False)))

        low, high = np.array([number.plausible for number in numbers], dtype=np.float32).T
        is_plausible = (found.value >= low[found.variable]) & (found.value <= high[found.variable])
        kept = found.where(is_new & is_plausible)
        value = kept.value.astype(np.float64)
        is_log = np.array([number.log for number in numbers])[kept.variable]
        value[is_log] = np.log(np.maximum(value[is_log], 1e-300))
        middle, width = np.array([study.reference_of(number) for number in numbers]).T
        with np.errstate(over="ignore"):
            value = (value - middle[kept.variable]) / width[kept.variable]
        count_in(tally.values, kept.variable)
        for counter in (tally.values, tally.implausible):
            count_in(counter, found.variable[is_new & ~is_plausible])
        most = MOST_WIDTHS if study.cuts_numbers else _UNCUT_WIDTHS
        count_in(tally.extreme, kept.variable[np.abs(value) > most])
        return cls(kept.window, kept.variable, kept.hour, value.clip(-most, most).astype(np.float32))

    def where(self, keep: NDArray[np.bool_] | Integers) -> "Readings":
        """Returns the readings that a mask or some positions select."""
        return Readings(self.window[keep], self.variable[keep], self.hour[keep], self.value[keep])


def fill_summaries(table: NDArray[np.float32], readings: Readings, timeline: Timeline, study: Study) -> None:
    """Writes each number's summaries into `table`. What was not measured stays zero, which reads as normal."""
    layout, series = FeatureLayout(study), len(study.variables.series)
    ends, basics = (_running if timeline.is_hourly else _whole)(readings, study.task)
    latest = timeline.latest(ends.window, ends.hour, ends.variable, len(study.variables.numbers))
    weights = np.array([number.weight for number in study.variables.numbers], dtype=np.float32)[ends.variable]
    totalled = TOTALLED_SUMMARIES if layout.totals.stop > layout.totals.start else ()
    of_series, of_static = latest[:, :series], latest[:, series:]
    of_totalled = of_series
    if any(is_curved := [name in study.variables.curved for name in study.variables.series]):
        of_totalled = np.where(is_curved, -1, of_series)  # Without a normal range, nothing is known to be abnormal.
    for name, values in _summaries(basics, study.task).items():
        values = np.append(values.astype(np.float32) * weights, np.float32(0))
        if name in layout.static:
            table[:, layout.static[name]] = values[of_static]
        if name in layout.series:
            table[:, layout.series[name]] = values[of_series]
        if name in totalled:  # Scaled so that its spread does not grow with the number of series.
            table[:, layout.totals.start + totalled.index(name)] = (
                TOTAL_WEIGHT / math.sqrt(series) * values[of_totalled].sum(1)
            )
    for at, (name, static) in enumerate(study.variables.static.items()):
        if static.knots:
            firsts = np.append(basics["first"], -np.inf)[of_static[:, at]]
            table[:, layout.knots[name]] = static.weight * ramps(firsts, static.scaled_knots)
    if layout.series.keys() & {"recent", "renewed"}:
        waited = (timeline.hours[:, None] - np.append(ends.hour, -np.inf)[of_series]).astype(np.float32)
        recent = table[:, layout.series["measured"]] * np.exp(-waited / _RECENT_HOURS)
        for name, times in (("recent", 1), ("renewed", ramps(timeline.hours, _WORK_UP_HOURS))):
            if name in layout.series:
                table[:, layout.series[name]] = recent * times


def ramps(values: NDArray[np.number], knots: Sequence[float]) -> Floats:
    """Returns, for each value, how far it has come between each two knots, from 0 to 1."""
    shares: Floats = ((values[:, None] - np.array(knots[:-1])) / np.diff(knots)).clip(0, 1)
    return shares


def fill_tokens(tokens: NDArray[np.float32], readings: Readings, timeline: Timeline, study: Study) -> None:
    """Writes each series' mean in each token's span of time into `tokens`, with a flag that it was measured."""
    task, series = study.task, token_width(study) // 2
    readings = readings.where(readings.variable < series)
    row = timeline.row_of(readings.window, readings.hour)
    token = np.minimum((readings.hour + task.lookback_hours) / (task.token_hours or 1), task.tokens - 1).astype(
        np.int64
    )
    starts = np.flatnonzero(changes(row, readings.variable, token))
    means = np.add.reduceat(readings.value, starts, dtype=np.float64) / np.diff(starts, append=len(token))
    row, token, variable = row[starts], token[starts], readings.variable[starts]
    tokens[row, token, variable] = means
    tokens[row, token, series + variable] = 1


def summaries_in_words(task: Task) -> dict[str, str]:
    """Returns how each summary of a series follows from its scaled readings z, for a reader of a model's equation."""
    late = f"in the window's last {_LATE_SHARE * task.span_hours:g} hours, or of the last z if there is none"
    if task.is_hourly:
        late = f"less than {_LATE_HOURS} hours before the last reading"
    begins, ends = _WORK_UP_HOURS
    recent = f"exp(−h / {_RECENT_HOURS}), where h is the hours from the last reading to the prediction"
    return {
        "measured": "1",
        "last": "the last z",
        "min": "the lowest z",
        "max": "the highest z",
        "mean": "the mean z",
        "change": "√|last z − first z|, with the sign of that difference",
        "count": f"ln(1 + the number of readings) / ln({1 + max(task.span_hours, 1)}), but at most {MOST_WIDTHS:g}",
        "recent": recent,
        "renewed": f"{recent}, times (its hours since the start − {begins}) / {ends - begins}, cut to 0 to 1",
        "abs_last": "|last z|",
        "abs_mean": "|mean z|",
        "abs_late_mean": f"the absolute value of the mean z {late}",
        "last_beyond_normal": "|last z| − 0.5, but at least 0",
        "abs_worst": "the largest |z|",
    }


def _summaries(basics: dict[str, Floats], task: Task) -> dict[str, Floats]:
    last, change = np.abs(basics["last"]), basics["last"] - basics["first"]
    return basics | {
        "count": np.minimum(np.log1p(basics["count"]) / math.log1p(max(task.span_hours, 1)), MOST_WIDTHS),
        "measured": np.ones(len(last)),
        "change": np.sign(change) * np.sqrt(np.abs(change)),  # The root lets a laboratory value's small drift count.
        "abs_last": last,
        "abs_mean": np.abs(basics["mean"]),
        "abs_late_mean": np.abs(basics["late_mean"]),
        "last_beyond_normal": np.maximum(last - 0.5, 0),
        "abs_worst": np.maximum(basics["max"], -basics["min"]),
    }


def _whole(readings: Readings, task: Task) -> tuple[Readings, dict[str, Floats]]:
    """Summarises all of a window's readings of each variable. Returns the last readings and the summaries."""
    value = readings.value
    starts = np.flatnonzero(changes(readings.window, readings.variable))
    counts = np.diff(starts, append=len(value))
    ends = readings.where(starts + counts - 1)
    is_late = readings.hour >= task.window_hours - _LATE_SHARE * task.span_hours
    late_counts = np.add.reduceat(is_late, starts, dtype=np.int64)
    late_sums = np.add.reduceat(value * is_late, starts, dtype=np.float64)
    return ends, {
        "first": value[starts],
        "last": ends.value,
        "min": np.minimum.reduceat(value, starts),
        "max": np.maximum.reduceat(value, starts),
        "mean": np.add.reduceat(value, starts, dtype=np.float64) / counts,
        "count": counts.astype(np.float64),
        "late_mean": np.where(late_counts > 0, late_sums / np.maximum(late_counts, 1), ends.value),
    }


def _running(readings: Readings, task: Task) -> tuple[Readings, dict[str, Floats]]:
    """Summarises each reading together with those before it. Returns the readings and the summaries."""
    is_first = changes(readings.window, readings.variable)
    group, at, value = np.cumsum(is_first) - 1, np.arange(len(is_first)), pl.col("value")
    first = np.flatnonzero(is_first)[group]
    running = pl.DataFrame({"group": pl.Series(group).set_sorted(), "value": readings.value}).select(
        low=value.cum_min().over("group"),
        high=value.cum_max().over("group"),
        sum=value.cast(pl.Float64).cum_sum().over("group"),
    )
    low, high, sums = (column.to_numpy() for column in running)
    seconds = (group << 33) + ((readings.hour + task.lookback_hours) * 3600).astype(np.int64)
    late = np.searchsorted(seconds, seconds - _LATE_HOURS * 3600, side="right")
    return readings, {
        "first": readings.value[first],
        "last": readings.value,
        "min": low,
        "max": high,
        "mean": sums / (at - first + 1),
        "count": at - first + 1.0,
        "late_mean": (sums - np.where(late > first, sums[late - 1], 0)) / (at - late + 1),
    }
