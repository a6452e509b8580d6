"""A data set's records, without the patients who have opted out."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from wardfed.data.features import build_examples
from wardfed.data.formats import read_events
from wardfed.data.opt_out import has_opted_out, read_opt_outs
from wardfed.digests import digest_of
from wardfed.errors import UserError
from wardfed.files import replace_file
from wardfed.models.inputs import Examples
from wardfed.study.schema import Study
from wardfed_client.config import DataSet


@dataclass(frozen=True, repr=False)
class Cohort:
    examples: Examples
    listed_opt_outs: int
    found_opt_outs: int
    opt_outs_digest: bytes


class Records:
    """Its errors can quote a patient's row, so they are for a terminal or a private file, never for a log."""

    def __init__(self, folder: Path, data_set: DataSet) -> None:
        self.source = data_set.path, data_set.format
        self._folder = folder
        self._opt_outs(data_set)
        self._events = read_events(folder / data_set.path, data_set.format, labelled=True)

    def cohort(self, study: Study, data_set: DataSet) -> Cohort:
        """Reads the opt-out list anew, so that an addition counts from the next run."""
        listed = self._opt_outs(data_set)
        found = has_opted_out(listed, self._events)
        events = self._events.filter(~pl.col("subject_id").is_in(found.implode())) if len(found) else self._events
        return Cohort(build_examples(events, study).labelled(), len(listed), len(found), _digest(listed))

    def opt_outs_digest(self, data_set: DataSet) -> bytes:
        return _digest(self._opt_outs(data_set))

    def _opt_outs(self, data_set: DataSet) -> pl.Series:
        return read_opt_outs(self._folder / data_set.opt_out) if data_set.opt_out else pl.Series(dtype=pl.String)


def _digest(opt_outs: pl.Series) -> bytes:
    return digest_of("opt-outs", *opt_outs.sort())


@contextmanager
def quoting_only_to_file(folder: Path) -> Iterator[None]:
    """Turns a reader's error into one that is safe to log."""
    report = folder / "records-problem.txt"
    try:
        yield
    except UserError as error:
        replace_file(report, f"{error}\n".encode())
        raise UserError(
            f"The records or their opt-out list cannot be read. The cause, which may quote them, is in {report}."
        ) from None
    report.unlink(missing_ok=True)
