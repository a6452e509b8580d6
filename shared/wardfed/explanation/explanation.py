"""Why a prediction is what it is: its contributions by variable and by time, which add up to its score."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from wardfed.explanation.contributions import Contribution


@dataclass(frozen=True, repr=False)
class Explanation:
    """One prediction, with the `baseline` and the contributions that add up to its `score`.

    It is patient data, and so has no repr.
    """

    id: str
    hour: int | None  # For an hourly task.
    class_name: str | None  # The likeliest of several classes, which is the one explained.
    prediction: float  # A probability, or a value in the label's unit.
    scale: str  # Of the score and all contributions.
    score: float
    baseline: float  # The score of a record with nothing in it.
    remainder: float  # How far the deep path's integral was off, before it was made to add up.
    _contributions: Callable[[], list[Contribution]] = field(compare=False)

    @property
    def contributions(self) -> list[Contribution]:
        """The contributions of the record's variables, largest first. They are built on demand, to save memory."""
        return self._contributions()

    def as_json(self) -> dict[str, Any]:
        """Returns the explanation as a JSON object, with `hour` and `class` only where the task has them."""
        keys = {"id": self.id, "hour": self.hour, "class": self.class_name}
        return {key: value for key, value in keys.items() if value is not None} | {
            "prediction": self.prediction,
            "scale": self.scale,
            "score": self.score,
            "baseline": self.baseline,
            "remainder": self.remainder,
            "contributions": [contribution.as_json() for contribution in self.contributions],
        }
