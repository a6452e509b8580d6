"""Filters and joins that suit one patient as well as millions of rows.

Polars hands each step on a whole frame to its thread pool. For one patient, those hand-overs cost more than the work.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

Integers = NDArray[np.int64]
Result = TypeVar("Result")

_ROWS_PER_CHUNK = 2**16  # Their arrays stay in the processor's cache.


def by_chunks(work: Callable[[slice], Result], rows: int) -> list[Result]:
    """Calls `work` on each chunk of rows, and returns at least one result. Only several chunks use threads."""
    if rows <= _ROWS_PER_CHUNK:
        return [work(slice(0, rows))]
    with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
        return list(pool.map(work, (slice(at, at + _ROWS_PER_CHUNK) for at in range(0, rows, _ROWS_PER_CHUNK))))


def where(frame: pl.DataFrame, is_kept: NDArray[np.bool_] | pl.Series) -> pl.DataFrame:
    """Returns the marked rows, as `filter` would, without a hand-over to the thread pool."""
    marks = pl.Series(is_kept)
    return pl.DataFrame([column.filter(marks) for column in frame])


def stacked(frames: list[pl.DataFrame]) -> pl.DataFrame:
    """Concatenates frames, and returns a single one as it is."""
    return frames[0] if len(frames) == 1 else pl.concat(frames)


class Numbering:
    """Gives each text a small number, in no set order. Null is 0."""

    def __init__(self) -> None:
        self._categories = pl.Categories.random()
        self._keeper = pl.Series(dtype=pl.Categorical(self._categories))  # The numbers last only while a series does.

    def of(self, texts: pl.Series) -> Integers:
        """Returns each text's number, which stays the same from call to call."""
        return np.concatenate(by_chunks(lambda rows: self._of(texts[rows]), len(texts)))

    def _of(self, texts: pl.Series) -> Integers:
        numbers = texts.cast(pl.Categorical(self._categories)).to_physical().cast(pl.Int64) + 1
        return (numbers.fill_null(0) if numbers.has_nulls() else numbers).to_numpy()

    def texts(self) -> list[str | None]:
        """Returns the texts seen so far, each at the position of its number."""
        return [None, *self._categories.to_series()]


def pairs(left: Integers, right: Integers) -> tuple[Integers, Integers]:
    """Returns the positions on each side at which two columns of small numbers are equal."""
    counts = np.bincount(right, minlength=left.max(initial=0) + 1)
    order, firsts, matches = np.argsort(right), np.cumsum(counts) - counts, counts[left]
    if counts.max() <= 1:
        at = np.flatnonzero(matches)
        return at, order[firsts[left[at]]]
    at = np.repeat(np.arange(len(left)), matches)
    return at, order[np.arange(len(at)) + np.repeat(firsts[left] + matches - np.cumsum(matches), matches)]


def changes(*columns: NDArray[np.generic]) -> NDArray[np.bool_]:
    """Marks the rows that differ from the row before."""
    changed = np.zeros(len(columns[0]), dtype=np.bool_)
    changed[:1] = True
    for column in columns:
        changed[1:] |= column[1:] != column[:-1]
    return changed
