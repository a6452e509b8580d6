"""Weka's ARFF files, as one more kind of table."""

import io
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl
from scipy.io import arff

from wardfed.data.files.discovery import SourceFile
from wardfed.data.files.tables import Table
from wardfed.errors import UserError

_MOST_BYTES = 256 * 2**20


class ArffTable(Table):
    """An ARFF file, which is read whole into memory."""

    def __init__(self, file: SourceFile) -> None:
        self.name = str(file.path)
        try:
            self._records, _ = arff.loadarff(io.StringIO(file.text(_MOST_BYTES).text, newline=None))
        except (arff.ArffError, ValueError, NotImplementedError, IndexError, StopIteration) as error:
            cause = {IndexError: "a row is too short", StopIteration: "it has no @data"}.get(type(error))
            raise UserError(
                f"{self.name} cannot be read as ARFF: {cause or repr(str(error)):.160}. Mend it, or give it as CSV."
            ) from None

    @property
    def headings(self) -> list[str]:
        """The names of the file's attributes."""
        return list(self._records.dtype.names or ())

    def columns_at(self, positions: Sequence[int]) -> Iterator[list[pl.Series]]:
        """Yields the columns at these positions in one batch, with nominal attributes as text."""
        columns = (self._records[self.headings[at]] for at in positions)
        yield [pl.Series(np.ascontiguousarray(one if one.dtype.kind == "f" else one.astype(str))) for one in columns]
