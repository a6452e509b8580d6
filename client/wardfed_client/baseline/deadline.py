"""A time budget that can be shared out."""

import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Deadline:
    """The time on `clock` by which some work should end."""

    end: float
    clock: Callable[[], float] = time.monotonic

    @classmethod
    def after(cls, seconds: float) -> "Deadline":
        """Returns the deadline that is so many seconds from now."""
        return cls(time.monotonic() + seconds)

    @property
    def left(self) -> float:
        """The seconds that remain, which are negative once it has passed."""
        return self.end - self.clock()

    def share(self, fraction: float) -> "Deadline":
        """Returns the deadline for a `fraction` of what is left now, so that unused time goes to the next step."""
        return Deadline(self.end - (1 - fraction) * max(self.left, 0), self.clock)
