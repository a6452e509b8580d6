"""How far a figure may be from the truth, and whether it then says anything."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from wardfed.metrics.histograms import Floats
from wardfed.metrics.scores import IN_LABEL_UNITS, IN_OWN_UNIT

Z95 = 1.96  # Standard errors on each side of a normal 95% interval.
WIDEST_SHARE, _WIDEST_AUROC = 0.5, 0.4
_NEAR_THE_PREVALENCE = ("prevalence", "majority_accuracy", "mean_risk", "calibration_error")
_NEAR_THE_OBSERVED_RISK = ("observed_risk", "mean_risk", "excess_risk")
_WIDEST_INTERCEPT, _WIDEST_SLOPE = 2.0, 1.5
_SIGNED = ("bias", "error_gain", "calibration_slope", "calibration_intercept")
_UP_TO_1 = ("excess_risk", "accuracy_gain", "net_benefit", "net_benefit_of_all", "net_benefit_gain")
_SIZES = (*IN_LABEL_UNITS, *IN_OWN_UNIT)


class Interval(NamedTuple):
    """An estimate with its 95% interval.

    The ends are not cut at what is possible, or the interval of a figure that noise took to 1 would look tight.
    """

    estimate: float
    low: float
    high: float

    @classmethod
    def around(cls, estimate: Floats, draws: Floats) -> "Interval":
        """Returns the middle 95% of the unbiased draws, stretched by as much as denoising moved the estimate."""
        low, middle, high = np.quantile(draws, [0.025, 0.5, 0.975]).tolist()
        moved = float(estimate) - middle
        return cls(float(estimate), low + min(moved, 0), high + max(moved, 0))

    @property
    def width(self) -> float:
        """The distance between the ends, before they are cut."""
        return self.high - self.low

    def written(self, least: float = 0, most: float = 1) -> dict[str, float]:
        """Returns the three numbers for JSON: rounded, and cut to lie between `least` and `most`."""
        return {name: round(min(max(end, least), most), 4) + 0.0 for name, end in self._asdict().items()}


def written(name: str, interval: Interval) -> dict[str, float]:
    """Returns an interval for JSON, cut to the values that the metric of this name can have."""
    return interval.written(*range_of(name))


def range_of(name: str) -> tuple[float, float]:
    """Returns the least and the most that the metric of this name can be."""
    return -np.inf if name in (*_SIGNED, *_UP_TO_1) else 0, np.inf if name in (*_SIGNED, *_SIZES) else 1


def widest_intervals(overall: Mapping[str, Interval]) -> dict[str, float]:
    """Returns, for each metric, the width beyond which an interval says nothing. Some go by the outcome's scale."""

    def widest(name: str) -> float:
        if name in IN_LABEL_UNITS:
            return max(overall["mean_absolute_error"].estimate, overall["baseline_absolute_error"].estimate)
        if name in IN_OWN_UNIT:
            return max(overall[one].estimate for one in IN_OWN_UNIT)
        if name in ("brier_score", "baseline_brier_score"):
            return 1.5 * max(overall["brier_score"].estimate, overall["baseline_brier_score"].estimate)
        if name in ("calibration_slope", "calibration_intercept"):
            return _WIDEST_SLOPE * max(1, overall[name].estimate) if "slope" in name else _WIDEST_INTERCEPT
        if name in _NEAR_THE_PREVALENCE and "majority_accuracy" in overall:
            return min(WIDEST_SHARE, 2 * (1 - overall["majority_accuracy"].estimate))
        if name in _NEAR_THE_OBSERVED_RISK and "observed_risk" in overall:
            return min(WIDEST_SHARE, 2 * overall["observed_risk"].estimate)
        return _WIDEST_AUROC if name in ("auroc", "concordance") else WIDEST_SHARE

    return {name: widest(name) for name in overall}
