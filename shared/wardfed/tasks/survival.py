"""When an outcome happens, where some patients are followed for less than the horizon: proportional hazards."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from pydantic import Field, model_validator

from wardfed import portable
from wardfed.dictionary.schema import EventCode
from wardfed.metrics.histograms import Floats, Histogram, Part, Places
from wardfed.metrics.survival_curves import HIGHEST_SCORE, rows_of, survival_curve
from wardfed.tasks.task import FollowUp, Formula, Labels, Levels, Start, Starts, Task, labelled_means

if TYPE_CHECKING:
    from torch import Tensor

    from wardfed.metrics.scores import Figures

# The baseline hazard is constant between these shares of the horizon. Many hazards fall steeply at first.
_EDGES = np.array([0, 1 / 64, 1 / 16, 1 / 4, 1 / 2, 1])
_LEAST_DEVIATIONS_AT_RISK = 3
_LEAST_SURVIVAL, _LEAST_HAZARD, _GUESSED_HAZARD = 0.02, 1e-3, 0.3
_EVEN_SHARE = 0.01  # Of the hazard, spread over all the time, so that every example has some.
_SCORED_EDGES = (1 / 3, 2 / 3)  # On the baseline's clock. Every further interval adds two rows of noise.
_EXACT_INTERVALS = 12  # For records at hand. Each has as many ends of follow-up.
_STEEPEST_OUTPUT = 3.0  # Beyond it the loss is a straight line, so that no gradient overflows.


class Survival(Task):
    """A task whose label is a time to an event, which may be censored.

    The label is that time as a share of the horizon: positive for an event, and negative if follow-up ended without
    one. So −1 is a patient who reached the horizon. The output is the log of the cumulative hazard at the horizon.
    """

    time: EventCode | None = None  # A table's column of follow-up time. Without it, events give the time.
    horizon: float | None = Field(default=None, ge=1e-6, le=1e12)  # In the unit of that column.

    label_sources = ("value", "occurs")
    prediction_name = "probability"
    score_scale = "log hazard"
    ranking_metric = "concordance"
    statistics_share = 0.03
    needs_baseline = True

    @model_validator(mode="before")
    @classmethod
    def _label_follows_time(cls, table: Any) -> Any:
        return {"label": "value" if table.get("time") else "occurs"} | table if isinstance(table, dict) else table

    @model_validator(mode="after")
    def _has_one_clock(self) -> Self:
        if not self.time:
            if self.horizon or not self.horizon_hours or self.label != "occurs":
                raise ValueError(
                    "for a table, give time, the column of follow-up time, and horizon, in that column's unit. For "
                    'events, give neither, but horizon_hours above 0 and label = "occurs"'
                )
        elif not self.horizon:
            raise ValueError(f"give horizon: the time by which the risk is predicted, in the unit of {self.time!r}")
        elif self.label != "value" or self.is_hourly:
            raise ValueError('with a time column, label is "value", and examples is "first" or "each"')
        return self

    @property
    def follow_up(self) -> FollowUp:
        if self.time and self.horizon:
            return FollowUp(self.time, self.horizon, f"{self.time} = {self.horizon:,.10g}")
        days, hours = divmod(self.horizon_hours, 24)
        count, unit = (self.horizon_hours, "hour") if hours or days < 4 else (days, "day")
        return FollowUp(None, self.horizon_hours, f"{count:,} {unit}{'s' * (count != 1)}")

    @property
    def label_levels(self) -> dict[str, Levels]:
        return {"negative": self.negative, "positive": self.positive}

    def outcome_statistics(self, labels: Labels, starts: Starts) -> Floats:
        """Returns the share of each patient's examples that end in each way, in each interval of the baseline."""
        return labelled_means(np.eye(2 * len(_EDGES) - 1)[rows_of(labels, _EDGES[1:-1].tolist())], labels, starts)

    def start(self, means: Floats, deviation: float) -> Start:
        """The baseline is the cohort's cumulative hazard at each edge, by Kaplan-Meier."""
        # Negative counts stay, since cutting them off would add hazard wherever there is little.
        curve = survival_curve(means, max(_LEAST_DEVIATIONS_AT_RISK * deviation, 1e-9)).clip(_LEAST_SURVIVAL, 2)
        hazards = np.append(0, portable.isotonic(-portable.log(curve)).clip(0))
        least = min(max(deviation, _LEAST_HAZARD), _GUESSED_HAZARD)
        hazards += _EDGES * max(least - hazards[-1], _EVEN_SHARE * hazards[-1])
        rate = min(max(portable.total(means[:-1:2]), least), 1)
        return Start(portable.log(hazards[-1:]), rate / (1 + rate), residual=1.2, reach=0.8, baseline=hazards)

    def on_baseline(self, labels: Tensor, baseline: Tensor) -> Tensor:
        """Measures time by the share of the baseline hazard that has passed. On that clock, hazards are constant."""
        return _hazards_by(labels.abs(), baseline / baseline[-1]).clamp(min=1e-9).copysign(labels)

    @property
    def calibration_share(self) -> float:
        """None where patients have several examples: the baseline weighs patients alike, and a mean risk does not."""
        return 0.03 if self.examples_per_patient == 1 else 0.0

    def expected_outcomes(self, labels: Tensor, baseline: Tensor | None) -> Tensor:
        """The censored get the cohort's risk over the time that is left. So the mean is Kaplan-Meier's."""
        assert baseline is not None
        return (1 - (_hazards_by(labels.abs(), baseline) - baseline[-1]).exp()).where(labels <= 0, 1)

    def losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """Returns the Poisson form of the likelihood. Unlike Cox's, it compares no patient with another."""
        scores = outputs[..., 0]
        capped = scores.clamp(max=_STEEPEST_OUTPUT)
        return capped.exp() * (1 + (scores - capped)) * labels.abs() - scores * (labels > 0)

    def predictions(self, outputs: Tensor) -> Tensor:
        return 1 - (-outputs[..., 0].clamp(max=HIGHEST_SCORE).exp()).exp()

    @property
    def formula(self) -> Formula:
        return Formula(f"The risk by {self.follow_up.horizon_in_words} is 1 − exp(−exp(S)).")

    def parts(self) -> list[Part]:
        """Returns one histogram, of when and how follow-up ended × the output."""
        return [Part(np.eye(2 * len(_SCORED_EDGES) + 3), 1.0)]

    def placed(self, outputs: Floats, labels: Labels) -> list[Places]:
        return [(rows_of(labels, _SCORED_EDGES), outputs[:, 0])]

    def metrics(self, parts: Sequence[Histogram], threshold: float, classes: Sequence[int]) -> Figures:
        from wardfed.metrics.survival import figures_of_times

        return figures_of_times(parts[0])

    def ranking_of(self, counts: Floats) -> Floats:
        from wardfed.metrics.survival import concordance_of

        return concordance_of(counts)

    def row_scores(self, totals: Floats) -> Floats:
        from wardfed.metrics.survival import gehan_scores

        return gehan_scores(totals)

    def calibration_bands(self, histogram: Histogram, like: Histogram | None = None) -> tuple[Floats, Floats, Floats]:
        from wardfed.metrics.survival import bands_of_times

        return bands_of_times(histogram, like)

    def exact_metrics(self, outputs: Floats, labels: Labels) -> Figures:
        from wardfed.metrics.survival import exact_figures_of_times

        return exact_figures_of_times(outputs[:, 0], labels)

    def exact_places(self, outputs: Floats, labels: Labels) -> list[tuple[int, Places]]:
        ends = np.append(abs(labels[labels > -1]), 1)
        edges = np.quantile(ends, np.arange(1, _EXACT_INTERVALS) / _EXACT_INTERVALS).tolist()
        return [(2 * _EXACT_INTERVALS + 1, (rows_of(labels, edges), outputs[:, 0]))]

    def risks(self, parts: Sequence[Histogram]) -> Histogram | None:
        from wardfed.metrics.survival import risks_at_horizon

        return risks_at_horizon(parts[0])

    def outcome_counts(self, labels: Labels) -> dict[str, float]:
        kinds = {"events": labels > 0, "censored": (labels < 0) & (labels > -1), "reached the horizon": labels <= -1}
        return {name: int(has.sum()) for name, has in kinds.items()}

    def patient_outcomes(self, labels: Labels, starts: Starts) -> Floats:
        """Returns 1 for a patient who is seen to have the event by the horizon, and otherwise −1."""
        return 2.0 * np.logical_or.reduceat(labels[:, None] > 0, starts) - 1

    def imagined(self, patients: int, prevalence: float, random: np.random.Generator) -> tuple[Floats, Labels]:
        """Nobody is censored before the horizon."""
        scores = random.normal(0, 1.3, patients)
        times = random.exponential(np.exp(-scores))
        horizon = float(np.quantile(times, prevalence))
        return (scores + np.log(horizon))[:, None], np.where(times <= horizon, times / horizon, -1).astype(np.float32)

    def mean_outcome(self, mean: float) -> float:
        return min(max((1 + mean) / 2, 0), 1)


def _hazards_by(times: Tensor, baseline: Tensor) -> Tensor:
    """Returns the baseline's cumulative hazard at these shares of the horizon, each from its own time alone."""
    hazards = times.new_zeros(times.shape)
    for start, width, rise in zip(_EDGES[:-1].tolist(), np.diff(_EDGES).tolist(), baseline.diff(), strict=True):
        hazards = hazards + ((times - start) * (1 / width)).clamp(0, 1) * rise  # A reduction could round by slot.
    return hazards.where(times != 1, baseline[-1])
