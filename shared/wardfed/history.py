"""Which sums went into a model, and who took part in each."""

from collections.abc import Sequence

from pydantic import Field

from wardfed.identity.names import MemberName
from wardfed.settings import Settings


class Span(Settings):
    """The attempts `first` to `last`, whose totals were all opened, and all came from the same sites."""

    first: int
    last: int
    roster: list[MemberName]


class History(Settings):
    """The attempts whose totals were opened, in order. An attempt that was lost leaves a gap."""

    spans: list[Span] = Field(default=[])

    @classmethod
    def whole(cls, sums: int, members: Sequence[str]) -> "History":
        """Returns the history of a run in which every member took part in every sum."""
        return cls(spans=[Span(first=1, last=sums, roster=sorted(members))])

    @property
    def position(self) -> int:
        """The number of the last attempt that was opened."""
        return self.spans[-1].last if self.spans else 0

    @property
    def sums(self) -> int:
        """The number of sums that were opened."""
        return sum(span.last - span.first + 1 for span in self.spans)

    def with_attempt(self, number: int, roster: Sequence[str]) -> "History":
        """Returns this history with one more opened attempt at its end."""
        spans, first = list(self.spans), number
        if spans and (spans[-1].last, spans[-1].roster) == (number - 1, list(roster)):
            first = spans.pop().first
        return History(spans=[*spans, Span(first=first, last=number, roster=list(roster))])

    def to_bytes(self) -> bytes:
        """Returns the history as JSON."""
        return self.model_dump_json().encode()
