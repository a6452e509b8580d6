"""What a model gains over the simple alternative: treating all or none, the median, or the commonest class."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from wardfed.study.schema import Study

# For each gain, the figure of the alternative, and that of a model that is never wrong.
_YARDSTICKS = {"accuracy_gain": ("majority_accuracy", 1), "error_gain": ("baseline_absolute_error", 0)}


class Gain(NamedTuple):
    """A model's lead over the alternative, in one figure."""

    name: str
    interval: Mapping[str, float] | None  # None if it is withheld.
    most: float | None  # What a model that is never wrong would gain, if that is known.
    threshold: float | None = None

    @property
    def is_shown(self) -> bool:
        """Whether the whole interval is above 0."""
        return bool(self.interval and self.interval["low"] > 0)

    def share(self, end: str = "estimate") -> float | None:
        """Returns the gain as a share of the most that there is to gain, if both are known."""
        return self.interval[end] / self.most if self.interval and self.most else None


def gains_in(evaluation: Mapping[str, Any], study: Study) -> list[Gain]:
    """Returns the gains that the model is judged by. A task that has no simple alternative has none.

    For a risk they are at every threshold that the study names. Of the default ones, only that near the prevalence
    counts, unless the model does harm at another.
    """
    figures = evaluation["figures"] or {}
    for name, (yardstick, perfect) in _YARDSTICKS.items():
        if name in figures:
            return [Gain(name, figures[name], figures[yardstick] and abs(figures[yardstick]["estimate"] - perfect))]
    if "thresholds" not in evaluation:
        return []
    gains = [_at_threshold(one["threshold"], one["figures"] or {}) for one in evaluation["thresholds"]]
    if not gains:
        return [Gain("net_benefit_gain", None, None)]
    does_harm = any(gain.interval and gain.interval["high"] < 0 for gain in gains)
    return gains if study.evaluation.thresholds or does_harm else [gains[len(gains) // 2]]


def beats_alternative(evaluation: Mapping[str, Any], study: Study) -> bool | None:
    """Says whether the model is shown to beat chance and the simple alternative. None where that cannot be judged."""
    gains = gains_in(evaluation, study)
    if evaluation["better_than_chance"] is None or not any(gain.interval for gain in gains):
        return None
    return bool(evaluation["better_than_chance"]) and all(gain.is_shown for gain in gains)


def _at_threshold(threshold: float, figures: Mapping[str, Any]) -> Gain:
    most = None
    if of_all := figures.get("net_benefit_of_all"):
        prevalence = threshold + (1 - threshold) * of_all["estimate"]
        most = prevalence - max(of_all["estimate"], 0)
    return Gain("net_benefit_gain", figures.get("net_benefit_gain"), most, threshold)
