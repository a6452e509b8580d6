"""Finds target leakage: inputs that are known only once the outcome is, and so make a model look better than it is."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.stats import rankdata

from wardfed_coordinator.drafting.columns import LEAST_PATIENTS
from wardfed_coordinator.drafting.inputs import Input

# The AUROC of one column alone. Honest predictors reach the second now and then, and hardly ever the first.
_GIVES_AWAY, _SUSPECT, _SUSPECT_WITH_NAME = 0.99, 0.9, 0.75
_MOST_BINS, _ROWS_PER_BIN = 40, 30
# A group of rows lacks a class if it has at most this share of what chance would give, and that is this many or more.
_LACKING_SHARE, _LEAST_EXPECTED = 0.02, 15
_LARGE_SHARE = 0.2
_LATER = re.compile(
    r"dead|death|died|deceased|mortal|expire|alive|surv(?!ey|eil)|censor|follow.?up|outcome|relapse|recur(?!rent)"
    r"|readmi|discharge|length.?of.?stay|\b(s?los|fu|charges?|costs?|tte)\b|cst\b"
    r"|^(fu|os|d|r|rfs|pfs|dfs|event|obs)? ?(time|days|months)$|^(time|days|months) to"
)

Marks = NDArray[np.bool_]


class Target(NamedTuple):
    """Something about each row that no input should give away, such as whether it is of one class."""

    name: str
    marks: Marks


class Leak(NamedTuple):
    """Why a column may leak the outcome. One that `is_likely` is left out, and any other is only pointed out."""

    evidence: str
    is_likely: bool


def leak_in(candidate: Input, targets: list[Target]) -> Leak | None:
    """Returns the strongest sign that an input leaks any of the targets, or None if there is none."""
    is_named = bool(_LATER.search(" ".join(candidate.column.words)))
    targets = [one for one in targets if min(one.marks.sum(), (~one.marks).sum()) >= LEAST_PATIENTS]
    found = [leak for target in targets for leak in _signs(candidate, target, is_named)]
    if is_named:
        named = "its name suggests that it is known only later"
        found = [Leak(f"{one.evidence}, and {named}", True) for one in sorted(found, key=lambda one: not one.is_likely)]
        return found[0] if found else Leak(named, False)
    return max(found, key=lambda one: one.is_likely, default=None)


def _signs(candidate: Input, target: Target, is_named: bool) -> Iterator[Leak]:
    rows, marks = candidate.rows.unique("window", keep="first"), target.marks
    cells = rows["value"].clear(len(marks)).scatter(rows["window"], rows["value"])
    bins = _bins(cells)
    if _is_one_sided(bins > 0, marks):
        yield Leak(f"it is recorded only with one value of {target.name}", True)
    auroc = _auroc(_out_of_fold_rates(bins, marks), marks)
    if cells.dtype.is_numeric():  # Bins blur a sharp threshold.
        auroc = max(auroc, 0.5 + abs(_auroc(cells.fill_null(cells.median()).to_numpy(), marks) - 0.5))
    if auroc >= (_SUSPECT_WITH_NAME if is_named else _SUSPECT):
        yield Leak(f"it alone predicts {target.name} with an AUROC of {auroc:.3f}", auroc >= _GIVES_AWAY)
    for at in [0] if cells.dtype.is_numeric() else np.unique(bins):
        group = bins == at
        if not _is_one_sided(group, marks):
            continue
        side = marks == (marks[group].mean() > 0.5)
        # A cause of death may cover few of the dead. A few who are surely spared are usual, and no sign.
        if group.sum() >= _LARGE_SHARE * side.sum() or (is_named and side.mean() < 0.5):
            what = f"is {cells[int(group.argmax())]!r}" if at else "is blank"
            yield Leak(f"it {what} only with one value of {target.name}", False)


def _bins(cells: pl.Series) -> NDArray[np.int64]:
    """Numbers the levels, or the quantiles of a number, from 1. A blank is 0."""
    if not cells.dtype.is_numeric():
        return cells.rank("dense").fill_null(0).to_numpy().astype(np.int64)
    bins = min(_MOST_BINS, cells.count() // _ROWS_PER_BIN + 1)
    return (cells.rank("min").cast(pl.Int64) * bins // (cells.count() + 1) + 1).fill_null(0).to_numpy()


def _is_one_sided(group: Marks, marks: Marks) -> bool:
    """Says whether a group of rows all but lacks one of the two classes, beyond any chance."""
    counts = (((group & side).sum(), group.sum() * side.mean()) for side in (marks, ~marks))
    return any(expected >= _LEAST_EXPECTED and seen <= _LACKING_SHARE * expected for seen, expected in counts)


def _out_of_fold_rates(bins: NDArray[np.int64], marks: Marks) -> NDArray[np.float64]:
    """Scores each row by its bin's rate in the other half of the rows, so that many small bins prove nothing."""
    half = np.where(marks, marks.cumsum(), (~marks).cumsum()) % 2
    rows, marked = np.zeros((2, 2, bins.max() + 1))
    np.add.at(rows, (half, bins), 1)
    np.add.at(marked, (half, bins), marks)
    rates: NDArray[np.float64] = ((marked + marks.mean()) / (rows + 1))[1 - half, bins]
    return rates


def _auroc(scores: NDArray[np.float64], marks: Marks) -> float:
    return float((rankdata(scores)[marks].mean() - (marks.sum() + 1) / 2) / (~marks).sum())
