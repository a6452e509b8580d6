"""What all sites hold in common between two sums."""

from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from wardfed.digests import digest_of

Vector = NDArray[np.float64]

NOTHING: Vector = np.zeros(0)
# A state of format 1 has all of these, whatever its study. Ledgers hold its digest, which takes them in this order.
FORMAT_1_ENTRIES = (
    *("weights", "scales", "centre", "spreads", "correlations", "leaves", "patients"),
    *("first_moment", "second_moment", "decay_powers", "scores"),
)


class State(Mapping[str, Vector]):
    """Named vectors that follow from the study and from opened totals alone. Each belongs to the sum that changes it.

    Update them with elementwise + − × ÷ and √ only. IEEE 754 fixes those to the last bit, whereas reductions, powers,
    `exp` and `log` differ between CPUs, and one differing bit would stop the run.
    """

    def __init__(self, entries: Mapping[str, Vector]) -> None:
        self._entries = dict(entries)

    def __getitem__(self, name: str) -> Vector:
        return self._entries[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def updated(self, **entries: Vector) -> "State":
        """Returns a state that has these entries, and otherwise the same."""
        return State(self._entries | entries)

    @cached_property
    def digest(self) -> bytes:
        """The hash by which sites compare states. It covers every name and every bit."""
        unnamed = FORMAT_1_ENTRIES if self.keys() >= set(FORMAT_1_ENTRIES) else ()
        named = sorted(self.keys() - unnamed)
        values = (self[name].astype("<f8").tobytes() for name in (*unnamed, *named))
        return digest_of("state" if unnamed else "named state", *values, *named)
