"""From events to a network's inputs. A patient's row depends only on that patient's events and the study."""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from wardfed.data.cohort import select_cohort
from wardfed.models.inputs import SERIES_SUMMARIES, STATIC_SUMMARIES, TOTALLED_SUMMARIES, Examples
from wardfed.study.schema import Number, Study

_MOST_WIDTHS = 3.0  # A scaled value is cut this many reference widths from normal.
_LATE_SHARE = 0.25  # `abs_late_mean` covers this last part of the window.
_TOTAL_WEIGHT = 3.0


def build_examples(events: pl.DataFrame, study: Study) -> Examples:
    """Never fails on what the events hold: a value that cannot be used counts as not measured."""
    cohort = select_cohort(events, study.task)
    readings = _Readings.in_window(events, cohort, study)
    series = list(study.variables.series.values())
    static = list(study.variables.static.values())
    shape = (len(cohort), len(series) + len(static))

    scaled = readings.scaled(series + static)
    summaries = _summaries(scaled, shape, study.task.window_hours)
    weights = np.array([number.weight for number in series + static], dtype=np.float32)
    summaries = {name: table * weights for name, table in summaries.items()}
    columns = [summaries[name][:, : len(series)] for name in SERIES_SUMMARIES]
    columns += [summaries[name][:, len(series) : len(series) + len(static)] for name in STATIC_SUMMARIES]
    # Scaled so that a total's spread does not grow with the number of series.
    total_scale = _TOTAL_WEIGHT / math.sqrt(len(series))
    columns += [total_scale * summaries[name][:, : len(series)].sum(1, keepdims=True) for name in TOTALLED_SUMMARIES]
    for variable, levels in enumerate(study.variables.categories.values(), start=len(series) + len(static)):
        columns.append(_one_hot(readings.where(readings.variable == variable), levels, len(cohort)))
    return Examples(
        ids=cohort["subject_id"].to_numpy(),
        summaries=np.hstack(columns, dtype=np.float32),
        tokens=_tokens(scaled.where(scaled.variable < len(series)), len(cohort), study),
        labels=cohort["label"].to_numpy().astype(np.float32),
    )


@dataclass(frozen=True, repr=False)
class _Readings:
    """Distinct readings, ordered by patient, variable, time and value, whatever their order in the source."""

    patient: NDArray[np.int64]
    variable: NDArray[np.int64]
    hour: NDArray[np.float64]
    value: NDArray[np.float32]

    @classmethod
    def in_window(cls, events: pl.DataFrame, cohort: pl.DataFrame, study: Study) -> "_Readings":
        names = study.variables.names
        frame = (
            events.lazy()
            .join(cohort.lazy().with_row_index("patient"), on="subject_id")
            .select(
                patient=pl.col("patient").cast(pl.Int64),
                variable=pl.col("code").cast(pl.Enum(names), strict=False).to_physical().cast(pl.Int64),
                hour=(pl.col("time") - pl.col("start")).dt.total_microseconds() / 3.6e9,
                value="numeric_value",
            )
            .drop_nulls()
            .filter(pl.col("hour").is_between(0, study.task.window_hours), pl.col("value").is_finite())
            .sort(pl.col("patient") * len(names) + pl.col("variable"), "hour", "value")
            .collect()
        )
        columns = [column.to_numpy() for column in frame]
        return cls(*columns).where(_changes(*columns))

    def where(self, keep: NDArray[np.bool_]) -> "_Readings":
        return _Readings(self.patient[keep], self.variable[keep], self.hour[keep], self.value[keep])

    def scaled(self, numbers: list[Number]) -> "_Readings":
        """The plausible readings of the first variables, in reference widths from normal."""
        kept = self.where(self.variable < len(numbers))
        low, high = np.array([number.plausible for number in numbers], dtype=np.float32).T
        kept = kept.where((kept.value >= low[kept.variable]) & (kept.value <= high[kept.variable]))
        low, high = np.array([list(map(math.log, n.normal)) if n.log else n.normal for n in numbers]).T
        value = kept.value.astype(np.float64)
        is_log = np.array([number.log for number in numbers])[kept.variable]
        value[is_log] = np.log(np.maximum(value[is_log], 1e-300))
        value = (value - ((low + high) / 2)[kept.variable]) / (high - low)[kept.variable]
        value = value.clip(-_MOST_WIDTHS, _MOST_WIDTHS)
        return _Readings(kept.patient, kept.variable, kept.hour, value.astype(np.float32))


def _changes(*columns: NDArray[np.generic]) -> NDArray[np.bool_]:
    """Marks the rows that differ from the row before."""
    changed = np.zeros(len(columns[0]), dtype=np.bool_)
    changed[:1] = True
    for column in columns:
        changed[1:] |= column[1:] != column[:-1]
    return changed


def _summaries(readings: _Readings, shape: tuple[int, int], window_hours: int) -> dict[str, NDArray[np.float32]]:
    """Each summary as patients × variables. What was not measured is zero, which reads as normal."""
    value = readings.value
    starts = np.flatnonzero(_changes(readings.patient, readings.variable))
    counts = np.diff(starts, append=len(value))
    last = value[starts + counts - 1]
    mean = np.add.reduceat(value, starts, dtype=np.float64) / counts
    is_late = readings.hour >= (1 - _LATE_SHARE) * window_hours
    late_counts = np.add.reduceat(is_late, starts, dtype=np.int64)
    late_sums = np.add.reduceat(value * is_late, starts, dtype=np.float64)
    late_mean = np.where(late_counts > 0, late_sums / np.maximum(late_counts, 1), last)
    measured = {
        "first": value[starts],
        "last": last,
        "min": np.minimum.reduceat(value, starts),
        "max": np.maximum.reduceat(value, starts),
        "mean": mean,
        "count": np.minimum(np.log1p(counts) / math.log1p(window_hours), _MOST_WIDTHS),
        "measured": np.ones(len(starts)),
        "abs_last": np.abs(last),
        "abs_mean": np.abs(mean),
        "abs_late_mean": np.abs(late_mean),
        "last_beyond_normal": np.maximum(np.abs(last) - 0.5, 0),
        "abs_worst": np.maximum.reduceat(np.abs(value), starts),
    }
    tables = {name: np.zeros(shape, dtype=np.float32) for name in measured}
    for name, table in tables.items():
        table[readings.patient[starts], readings.variable[starts]] = measured[name]
    return tables


def _one_hot(readings: _Readings, levels: list[int], patients: int) -> NDArray[np.float32]:
    first = readings.where(_changes(readings.patient))
    table = np.zeros((patients, len(levels)), dtype=np.float32)
    table[first.patient] = first.value[:, None] == np.array(levels, dtype=np.float32)
    return table


def _tokens(readings: _Readings, patients: int, study: Study) -> NDArray[np.float32]:
    task, series = study.task, len(study.variables.series)
    token = np.minimum(readings.hour / task.token_hours, task.tokens - 1).astype(np.int64)
    starts = np.flatnonzero(_changes(readings.patient, readings.variable, token))
    means = np.add.reduceat(readings.value, starts, dtype=np.float64) / np.diff(starts, append=len(token))
    tokens = np.zeros((patients, task.tokens, 2, series), dtype=np.float32)
    patient, token, variable = readings.patient[starts], token[starts], readings.variable[starts]
    tokens[patient, token, 0, variable] = means
    tokens[patient, token, 1, variable] = 1
    return tokens.reshape(patients, task.tokens, 2 * series)
