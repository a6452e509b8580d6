"""Which rounds and other sums each site took part in, and which were lost."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from wardfed.learning.plan import Plan


@dataclass(frozen=True)
class Attendance:
    """Who took part in which sums of a run, from its plan and the `participation` in its summary."""

    plan: Plan
    participation: Sequence[Mapping[str, Any]]

    @property
    def sites(self) -> list[str]:
        """The sites that trained in at least one round, or that are counted in an analysis."""
        study = self.plan.study
        return [site for site in study.members if (self.rounds_of(site) if study.trains else self._entries_of(site))]

    @property
    def roster_sizes(self) -> list[int]:
        """The distinct numbers of sites that the sums had, in rising order."""
        return sorted(set(map(len, self._rosters)))

    @property
    def roster_changes(self) -> int:
        """How often the set of sites changed from one sum to the next."""
        return sum(before != after for before, after in pairwise(self._rosters))

    @property
    def came_or_went(self) -> list[str]:
        """The sites that are in some of the sums and not in others."""
        return [site for site in self.plan.study.members if 0 < len(self._entries_of(site)) < len(self.participation)]

    def absences(self) -> Iterator[str]:
        """Yields sentences that say which sites missed which of the sums that went into the result."""
        sites_that: dict[str, list[str]] = {}
        for site in self.plan.study.members:
            if missed := self._missed_by(site):
                sites_that.setdefault(missed, []).append(site)
        return (f"{', '.join(sites)} {missed}." for missed, sites in sites_that.items())

    def rounds_of(self, site: str) -> list[range]:
        """Returns the rounds in which the site took part, as ranges of consecutive numbers."""
        return _stretches(self._rounds(self._entries_of(site)))

    def other_sums_of(self, site: str) -> list[str]:
        """Returns the names of the one-off releases, such as the evaluation, in which the site took part."""
        own = dict.fromkeys(entry["release"] for entry in self._entries_of(site))
        return [name for name in own if name not in self._round_names]

    @property
    def lost_rounds(self) -> list[range]:
        """The planned rounds that did not go into the result, as ranges of consecutive numbers."""
        return _stretches(set(range(1, len(self._round_names) + 1)) - self._rounds(self.participation))

    @property
    def lost_other_sums(self) -> list[str]:
        """The names of the planned one-off releases that did not go into the result."""
        made = {entry["release"] for entry in self.participation}
        return [one.release.name for one in self.plan.sums if one.one_off and one.release.name not in made]

    @staticmethod
    def in_words(stretches: Sequence[range]) -> str:
        """Returns ranges of rounds as text, such as "1 to 4, 7"."""
        return ", ".join(f"{one[0]} to {one[-1]}" if len(one) > 1 else str(one[0]) for one in stretches) or "none"

    def _missed_by(self, site: str) -> str | None:
        if not (own := self._entries_of(site)):
            return "contributed nothing to the result"
        others = [entry for entry in self.participation if site not in entry["sites"]]
        names = dict.fromkeys(entry["release"] for entry in others)
        missed = [f"the {name}" for name in names if name not in self._round_names]
        if rounds := len(self._rounds(others)):
            missed.append(f"{rounds:,} of the {rounds + len(self._rounds(own)):,} rounds")
        return f"missed {' and '.join(missed)}" if missed else None

    def _entries_of(self, site: str) -> list[Mapping[str, Any]]:
        return [entry for entry in self.participation if site in entry["sites"]]

    @property
    def _rosters(self) -> list[set[str]]:
        return [set(entry["sites"]) for entry in self.participation]

    @cached_property
    def _round_names(self) -> list[str]:
        """The name of each round's release. The trees' rounds come before the network's."""
        return [private_sum.release.name for private_sum in self.plan.sums if not private_sum.one_off]

    def _rounds(self, entries: Iterable[Mapping[str, Any]]) -> set[int]:
        before = {name: self._round_names.index(name) for name in set(self._round_names)}
        rounds = (entry for entry in entries if entry["release"] in before)
        return {before[one["release"]] + n for one in rounds for n in range(one["first"], one["last"] + 1)}


def _stretches(numbers: set[int]) -> list[range]:
    neighbours = (list(group) for _, group in groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0]))
    return [range(group[0][1], group[-1][1] + 1) for group in neighbours]
