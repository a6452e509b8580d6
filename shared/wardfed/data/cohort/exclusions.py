"""Leaves windows out of a cohort, and keeps account of why."""

import polars as pl

from wardfed.data.cohort.tally import Tally


class Exclusions:
    """Counts excluded examples in a tally, and follows the patients in `reasons` through the selection.

    A patient's reason is that of the step which took their last window. It depends on no other patient.
    """

    def __init__(self, tally: Tally, reasons: dict[str, str]) -> None:
        """`reasons` has each patient's reason should they have no window at all. If it is empty, none is followed."""
        self.tally, self._reasons = tally, reasons

    def without(self, windows: pl.DataFrame, is_out: pl.Expr, reason: str) -> pl.DataFrame:
        """Returns the windows that are not out."""
        kept = windows.filter(~is_out)
        self.tally.excluded.update({reason: len(windows) - len(kept)} if len(kept) < len(windows) else {})
        if self._reasons:
            gone = windows.join(kept, on="subject_id", how="anti")["subject_id"]
            self._reasons |= dict.fromkeys(gone.to_list(), reason)
        return kept

    def note_problems(self, examples: pl.DataFrame) -> None:
        """Gives each patient the `problem` of their earliest example that has no label."""
        if self._reasons:
            faulty = examples.drop_nulls("problem").sort("window", "hour").unique("subject_id", keep="first")
            self._reasons.update(faulty.select("subject_id", "problem").iter_rows())

    def tally_patients(self, cohort: pl.DataFrame) -> None:
        """Adds the patients who are not in the finished cohort to the tally."""
        if self._reasons:
            inside = set(cohort["subject_id"].unique().to_list())
            self.tally.left_out |= {one: reason for one, reason in self._reasons.items() if one not in inside}
