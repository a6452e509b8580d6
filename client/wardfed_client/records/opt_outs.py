"""A data set's opt-out list, as it is at this moment."""

from pathlib import Path

import polars as pl

from wardfed.data.files.discovery import TextFile
from wardfed.data.opt_out import has_opted_out, opt_outs_in
from wardfed.errors import UserError
from wardfed.files import read_limited
from wardfed_client.config import CONFIG_FILE, DataSet

_MOST_BYTES = 256 * 2**20


class OptOutList:
    """The contents of a data set's opt-out file, which are empty if its settings name none."""

    def __init__(self, folder: Path, data_set: DataSet) -> None:
        """It reads the file, which is quick, and parses it only when asked for `ids`."""
        self._path = folder / data_set.opt_out if data_set.opt_out else None
        if self._path and not self._path.exists():
            raise UserError(
                f"The opt-out list {self._path} is missing. Restore it. If no list applies to this data set, "
                f"set opt_out = false for it in {CONFIG_FILE}."
            )
        self.content = read_limited(self._path, _MOST_BYTES) if self._path else b""

    def ids(self) -> pl.Series:
        """Parses the list, and returns its ids in the form in which they are compared."""
        if self._path is None:
            return pl.Series(dtype=pl.String)
        return opt_outs_in(TextFile.decode(str(self._path), self.content))


def match_opt_outs(listed: pl.Series, aliases: pl.DataFrame, has_ids: bool) -> pl.Series:
    """Returns the ids, as the records spell them, of the patients who are `listed` under any of their `aliases`."""
    check_matchable(listed, has_ids)
    return has_opted_out(listed, aliases)


def check_matchable(listed: pl.Series, has_ids: bool) -> None:
    """Raises if any patient is `listed`, and the records have no ids by which to find them."""
    if len(listed) and not has_ids:
        raise UserError(
            "The table has no ids to match the opt-out list by. In the mapping, set table.patient. If the list is "
            f"not about these records, set opt_out = false for this data set in {CONFIG_FILE}."
        )
