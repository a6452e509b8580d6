"""A data set's opt-out list, as it is at this moment."""

from pathlib import Path

import polars as pl

from wardfed.data.opt_out import MOST_OPT_OUT_BYTES, read_opt_outs
from wardfed.digests import digest_of
from wardfed.errors import UserError
from wardfed.files import read_limited
from wardfed_client.config import CONFIG_FILE, DataSet


class OptOutList:
    def __init__(self, folder: Path, data_set: DataSet) -> None:
        """It reads the file, which is quick, and parses it only when asked for `ids`."""
        self._path = folder / data_set.opt_out if data_set.opt_out else None
        if self._path and not self._path.exists():
            raise UserError(
                f"The opt-out list {self._path} is missing. Restore it. If no list applies to this data set, "
                f"set opt_out = false for it in {CONFIG_FILE}."
            )
        content = read_limited(self._path, MOST_OPT_OUT_BYTES) if self._path else b""
        self.size, self.digest = len(content), digest_of(content)

    def ids(self) -> pl.Series:
        return read_opt_outs(self._path) if self._path else pl.Series(dtype=pl.String)


def check_matchable(listed: pl.Series, has_ids: bool) -> None:
    if len(listed) and not has_ids:
        raise UserError(
            "The table has no ids to match the opt-out list by. In the mapping, set table.patient. If the list is "
            f"not about these records, set opt_out = false for this data set in {CONFIG_FILE}."
        )
