"""Work on patients takes a time that was set without them, so that no reply's time or order tells of one."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from time import monotonic, sleep


@dataclass
class Allowance:
    """The work may add to it, once it has drawn its workload."""

    seconds: float


@contextmanager
def taking(seconds: float, *, is_fixed_work: bool = False) -> Iterator[Allowance]:
    """The block lasts its allowance, even if it fails.

    On a machine too busy for that, it lasts the allowance doubled as often as need be. Fixed work just runs over,
    since its time says nothing either way.
    """
    began, allowance = monotonic(), Allowance(seconds)
    try:
        yield allowance
    finally:
        elapsed = monotonic() - began
        due = allowance.seconds if is_fixed_work or not allowance.seconds else doubled_to(elapsed, allowance.seconds)
        sleep(max(0.0, due - elapsed))


def doubled_to(needed: float, least: float) -> float:
    return math.ldexp(least, math.ceil(math.log2(max(1.0, needed / least))))
