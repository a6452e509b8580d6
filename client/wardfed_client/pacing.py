"""Work on patients takes a time that was set without them, so that no reply's time or order tells of one."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic, sleep

log = logging.getLogger(__name__)


class Allowance:
    """The time that some work is given, from now. The work may add to it, once it has drawn its workload."""

    def __init__(self, seconds: float, *, is_fixed_work: bool = False) -> None:
        self.seconds, self._is_fixed_work, self._began = seconds, is_fixed_work, monotonic()

    def wait(self) -> None:
        """Sleeps until the allowance is over.

        If the work has outlasted it, it is doubled as often as need be. Fixed work just runs over.
        """
        elapsed = monotonic() - self._began
        due = self.seconds if self._is_fixed_work else doubled_to(elapsed, self.seconds)
        sleep(max(0.0, due - elapsed))
        if due > self.seconds:
            log.info("Work on patients outlasted its allowance, which was raised to %.3g seconds", due)


@contextmanager
def taking(seconds: float, *, is_fixed_work: bool = False) -> Iterator[Allowance]:
    """Makes the block last an allowance of so many `seconds`, even if it fails."""
    allowance = Allowance(seconds, is_fixed_work=is_fixed_work)
    try:
        yield allowance
    finally:
        allowance.wait()


def doubled_to(needed: float, least: float) -> float:
    """Returns `least`, doubled as few times as it takes to reach `needed`."""
    return math.ldexp(least, math.ceil(math.log2(max(1.0, needed / least))))
