"""A limit on how often something may happen."""

import time


class RateLimit:
    """A token bucket, for one thread at a time."""

    def __init__(self, per_second: float, burst: int) -> None:
        self._per_second = per_second
        self._burst = burst
        self._tokens = float(burst)
        self._counted_at = time.monotonic()

    def has_room(self) -> bool:
        """Refills the bucket for the time that has passed, and says whether it holds a token. It takes none."""
        now = time.monotonic()
        self._tokens = min(self._burst, self._tokens + (now - self._counted_at) * self._per_second)
        self._counted_at = now
        return self._tokens >= 1

    def take(self) -> None:
        """Takes one token, or what is left of one."""
        self._tokens = max(0.0, self._tokens - 1)

    def allows_one_more(self) -> bool:
        """Takes a token if there is one, and says whether there was."""
        if allowed := self.has_room():
            self.take()
        return allowed
