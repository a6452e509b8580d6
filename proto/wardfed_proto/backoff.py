"""Exponential back-off, for whatever a service tries again after a failure."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Backoff:
    """A schedule of pauses, each `growth` times the one before, up to a limit."""

    first_seconds: float
    longest_seconds: float
    growth: float = 2.0

    def after(self, last_pause: float) -> float:
        """Returns the pause that follows `last_pause`, in seconds. Give 0 to start the schedule again."""
        return min(max(self.growth * last_pause, self.first_seconds), self.longest_seconds)
