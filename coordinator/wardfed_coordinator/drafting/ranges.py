"""Round ranges that hold a column's numbers, and show no patient's own."""

import math

import numpy as np
import polars as pl

Bounds = tuple[float, float]

_HIDDEN_PATIENTS = 5  # A range follows from the fifth most extreme patient, so the first four cannot move it far.
_LEAST_MARGIN = 0.25  # Of the spread, on each side.
_MOST_STEPS = 10
_CODES_FOR_MISSING = [-99999, -9999, -999, -99, -9, -1, 99, 999, 9999, 99999]


def inner_range(rows: pl.DataFrame) -> Bounds:
    """Returns the range of the column `number`, without the few most extreme patients on each side."""
    own = rows.drop_nulls("number").group_by("subject_id").agg(low=pl.min("number"), high=pl.max("number"))
    hidden = min(_HIDDEN_PATIENTS, (len(own) + 1) // 2) - 1
    return own["low"].sort()[hidden], own["high"].sort(descending=True)[hidden]


def quantiles(rows: pl.DataFrame, *shares: float) -> list[float]:
    """Returns quantiles of the column `number`, in which each patient counts once and none is beyond `inner_range`."""
    own = rows.drop_nulls("number").group_by("subject_id").agg(pl.median("number"))["number"]
    return list(map(float, np.quantile(own, shares).clip(*inner_range(rows))))


def generous_range(rows: pl.DataFrame) -> Bounds | None:
    """Returns a round range for the column `number`, or None if nearly all patients have the same value.

    Each side reaches as far again from the median as the values do, so a long tail gets a long margin.
    """
    low, high = inner_range(rows)
    if low >= high:
        return None
    (middle,), least = quantiles(rows, 0.5), _LEAST_MARGIN * (high - low)
    start, end = low - max(middle - low, least), high + max(high - middle, least)
    return rounded_outward(max(start, 0) if low >= 0 else start, end)


def rounded_outward(low: float, high: float) -> Bounds:
    """Widens a range to multiples of a step of 1, 2 or 5 times a power of ten."""
    least = (high - low) / _MOST_STEPS
    power = math.floor(math.log10(least))
    step = next(digit * 10.0**power for digit in (1, 2, 5, 10) if digit * 10.0**power >= least)
    return round(math.floor(low / step) * step, -power), round(math.ceil(high / step) * step, -power)


def codes_for_missing(rows: pl.DataFrame) -> list[int]:
    """Returns the numbers, such as -999, that several rows have and that lie far from all other values."""
    number = pl.col("number")
    found = [code for code in _CODES_FOR_MISSING if (rows["number"] == code).sum() >= _HIDDEN_PATIENTS]
    if (rows["number"] == 0).any():  # Then -1 may be the next step of a scale.
        found = [code for code in found if code != -1]
    others = rows.filter(~number.is_in([float(code) for code in found]))
    if not (found and len(others) and (bounds := generous_range(others))):
        return []
    return [code for code in found if not bounds[0] <= code <= bounds[1]]


def written(number: float) -> int | float:
    """Returns a whole number as an int, so that it is written without a decimal point."""
    return int(number) if number == int(number) else number
