"""Which row of examples first sees a value, and which value each row sees last."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from wardfed.data.columns import Integers, changes, where


class Timeline:
    """Relates a cohort's rows to the times of values.

    A window has one row, or one for each hour. Hour h sees what happened up to h hours after the index event.
    """

    def __init__(self, cohort: pl.DataFrame, is_hourly: bool) -> None:
        self.is_hourly, self.rows = is_hourly, len(cohort)
        self.hours = cohort["hour"].to_numpy()  # Of each row, since its index event.
        self._window = cohort["window"].to_numpy()
        self._first_rows = np.flatnonzero(changes(self._window))
        self._last_hours = self.hours[np.diff(self._first_rows, append=self.rows) + self._first_rows - 1]

    def seen(self, values: pl.DataFrame) -> pl.DataFrame:
        """Drops the values that come after their window's last row."""
        if not self.is_hourly:
            return values
        return where(values, values["hour"].to_numpy() <= self._last_hours[values["window"].to_numpy()])

    def row_of(self, window: Integers, hour: NDArray[np.float64]) -> Integers:
        """Returns the first row that sees a value of each window and hour."""
        rows: Integers = self._first_rows[window] + np.ceil(hour).clip(0).astype(np.int64) if self.is_hourly else window
        return rows

    def latest(self, window: Integers, hour: NDArray[np.float64], column: Integers, width: int) -> NDArray[np.int32]:
        """Returns, as rows × columns, the position of the last value that each row sees, or −1.

        Values must be ordered by window and time.
        """
        positions = np.full((self.rows, width), -1, dtype=np.int32)
        np.maximum.at(
            positions.ravel(), self.row_of(window, hour) * width + column, np.arange(len(window), dtype=np.int32)
        )
        if self.is_hourly:
            np.maximum.accumulate(positions, out=positions)
            positions[positions < np.searchsorted(window, self._window)[:, None]] = -1
        return positions
