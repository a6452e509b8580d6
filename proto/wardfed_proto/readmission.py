"""The limit on sites returning to a run. The aggregator keeps to it, and each site enforces it for itself."""

from collections.abc import Collection

from wardfed.limits import most_readmissions


def is_readmission(last_roster: Collection[str], roster: Collection[str]) -> bool:
    """Says whether `roster` has a site that `last_roster` lacked. Before the first attempt, `last_roster` is empty."""
    return bool(last_roster) and not set(roster) <= set(last_roster)


def barred_sites(members: Collection[str], sums: int, last_roster: Collection[str], readmissions: int) -> set[str]:
    """Returns the members that no further roster may have, in a run of `sums` sums that has used `readmissions`."""
    if readmissions < most_readmissions(len(members), sums):
        return set()
    return set(members) - set(last_roster)
