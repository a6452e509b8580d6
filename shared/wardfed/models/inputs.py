"""What a network reads: one row per patient, in a layout that follows from the study alone."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from wardfed.study.schema import Study

SERIES_SUMMARIES = ("last", "min", "max", "mean", "count", "measured", "abs_last", "abs_mean", "abs_late_mean")
STATIC_SUMMARIES = ("first", "measured")
# Each of these is summed over all series, as severity scores do: one strong input survives noise that
# would drown its many weak parts.
TOTALLED_SUMMARIES = ("abs_last", "abs_mean", "abs_worst", "last_beyond_normal", "count")


def summary_width(study: Study) -> int:
    variables = study.variables
    return (
        len(variables.series) * len(SERIES_SUMMARIES)
        + len(variables.static) * len(STATIC_SUMMARIES)
        + len(TOTALLED_SUMMARIES)
        + sum(map(len, variables.categories.values()))
    )


def token_width(study: Study) -> int:
    """A mean, and a flag for having been measured, for each series."""
    return 2 * len(study.variables.series)


def values_per_patient(study: Study) -> int:
    return summary_width(study) + study.task.tokens * token_width(study)


@dataclass(frozen=True, repr=False)
class Examples:
    """Patient data. It has no repr, so that it cannot end up in a log by accident."""

    ids: NDArray[np.object_]
    summaries: NDArray[np.float32]  # patients × summary_width
    tokens: NDArray[np.float32]  # patients × tokens × token_width
    labels: NDArray[np.float32]  # NaN where the outcome is not known

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, rows: NDArray[np.intp] | NDArray[np.bool_]) -> "Examples":
        return Examples(self.ids[rows], self.summaries[rows], self.tokens[rows], self.labels[rows])

    def labelled(self) -> "Examples":
        return self.take(~np.isnan(self.labels))
