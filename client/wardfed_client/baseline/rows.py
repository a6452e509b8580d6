"""Labelled rows, and the folds that never part a patient's rows or identical ones."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from wardfed.errors import UserError

Floats = NDArray[np.floating]
Integers = NDArray[np.integer]

LEAST_GROUPS = 10  # Of each class.
_LARGEST_GROUP_SHARE = 0.1
_MOST_COPIES = (np.inf, 10, 1)


@dataclass(frozen=True, repr=False)
class LabelledRows:
    """Rows to classify. Those in one group always stay in the same fold."""

    features: Floats  # NaN where a value is missing.
    labels: Integers  # Positions in `classes`. Of two classes, the second is the one to find.
    groups: Integers
    classes: Sequence[str]

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def counts(self) -> Integers:
        """The number of rows in each class."""
        return np.bincount(self.labels, minlength=len(self.classes))

    @property
    def group_count(self) -> int:
        """The number of different groups."""
        return len(np.unique(self.groups))

    @property
    def majority_accuracy(self) -> float:
        """The accuracy of always answering with the commonest class."""
        return float(self.counts.max() / len(self))

    def take(self, rows: Integers | NDArray[np.bool_]) -> "LabelledRows":
        """Returns the rows at these positions, or those where a mask is true."""
        return LabelledRows(self.features[rows], self.labels[rows], self.groups[rows], self.classes)

    def check_enough(self, source: str, least_groups: int = LEAST_GROUPS) -> None:
        """Raises an error that names `source` unless each class occurs in at least `least_groups` groups."""
        for label, name in enumerate(self.classes):
            if (found := len(np.unique(self.groups[self.labels == label]))) < least_groups:
                raise UserError(
                    f"Too few rows in {source}: the class {name!r:.60} has {found}, and each needs {least_groups}. "
                    "A patient's rows, and identical rows, count as one."
                )

    def at_most(self, most_rows: int, random: np.random.Generator) -> "LabelledRows":
        """Returns a random sample of up to `most_rows` rows.

        The common classes are thinned first, since a row of a rare one tells more.
        """
        if len(self) <= most_rows:
            return self
        chosen = []
        for done, label in enumerate(np.argsort(self.counts)):
            chosen.append(random.permutation(np.flatnonzero(self.labels == label)))
            chosen[-1] = chosen[-1][: most_rows // (len(self.classes) - done)]
            most_rows -= len(chosen[-1])
        return self.take(np.sort(np.concatenate(chosen)))

    def folds(self, count: int, random: np.random.Generator) -> Iterator[tuple["LabelledRows", "LabelledRows"]]:
        """Yields each fold's training and test rows. Groups are dealt in turn, by the rarest class that each holds.

        scikit-learn's StratifiedGroupKFold loops over the groups in Python, which is too slow for a large table.
        """
        names, group = np.unique(self.groups, return_inverse=True)
        rarest = np.full(len(names), len(self.classes))
        np.minimum.at(rarest, group, np.argsort(np.argsort(self.counts))[self.labels])
        fold = (np.argsort(np.lexsort((random.random(len(names)), rarest))) % count)[group]
        for number in range(count):
            training, test = self.take(fold != number), self.take(fold == number)
            if not training.counts.all():
                raise UserError("A class is held by too few patients to be split into folds. Give more rows.")
            yield training, test


def groups_of(features: Floats, patients: Integers, remarks: list[str]) -> Integers:
    """Returns each row's group. Rows are in one if they share a patient or all their values, even through others.

    Where that would tie up much of the table, the rows that recur most are taken for common profiles and not copies,
    and a remark says so.
    """
    seen: dict[bytes, int] = {}
    profiles = np.array([seen.setdefault(row.tobytes(), len(seen)) for row in features], dtype=np.intp)
    copies, size = np.bincount(profiles)[profiles], len(features)
    patients = np.unique(patients, return_inverse=True)[1]
    largest = max(_LARGEST_GROUP_SHARE * size, np.bincount(patients).max(initial=0), _MOST_COPIES[1])
    for most_copies in _MOST_COPIES:
        tied = copies <= most_copies
        links = coo_array((np.ones(tied.sum()), (patients[tied], size + profiles[tied])), shape=(2 * size, 2 * size))
        groups: Integers = connected_components(links, directed=False)[1][patients]
        if np.bincount(groups).max(initial=0) <= largest:
            break
    if not tied.all():
        remarks.append(f"{(~tied).sum():,} rows share their values with too many others to be kept in one fold.")
    return groups
