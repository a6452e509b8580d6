"""A time budget that can be shared out."""

import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Deadline:
    end: float
    clock: Callable[[], float] = time.monotonic

    @classmethod
    def after(cls, seconds: float) -> "Deadline":
        return cls(time.monotonic() + seconds)

    @property
    def left(self) -> float:
        """In seconds, and negative once it has passed."""
        return self.end - self.clock()

    def share(self, fraction: float) -> "Deadline":
        """Of what is left now, so that time which one step does not use goes to the next."""
        return Deadline(self.end - (1 - fraction) * max(self.left, 0), self.clock)
