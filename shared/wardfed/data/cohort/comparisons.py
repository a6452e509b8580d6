"""Tests of measurements against thresholds and baselines, which come out as they would on the written decimals."""

import polars as pl

from wardfed.data.parsing import is_censored
from wardfed.study.rules import Change, OnNumbers, Threshold

# Values are stored as float32, in which 1.4 - 1.1 is under 0.3. Within four of its roundings, two numbers are equal.
_TOLERANCE = 2.0**-22
_VALUE, _BASELINE, _TEXT = pl.col("value"), pl.col("baseline"), pl.col("text_value")


def is_usable(rule: OnNumbers) -> pl.Expr:
    """Says whether `value` is a number within the rule's plausible range, which is tested as it is for a feature."""
    if not rule.plausible:
        return _VALUE.is_finite().fill_null(False)
    low, high = (pl.lit(end).cast(pl.Float32) for end in rule.plausible)
    return _VALUE.cast(pl.Float32).is_between(low, high).fill_null(False)


def meets_threshold(rule: Threshold) -> pl.Expr:
    """Says whether `value` is within the rule's bounds. It is null for a result such as ">7" that may be either."""
    is_open = is_censored(_TEXT).fill_null(False)
    side = pl.when(~is_open).then(0).when(_TEXT.str.contains("(?i)[<≤≦⩽\uff1c]|less")).then(-1).otherwise(1)
    excludes_itself = is_open & ~_TEXT.str.contains("(?i)[=≤≦⩽≥≧⩾]|equal")
    tests = []
    for key, bound in rule.bounds.items():
        order = _order(_VALUE, pl.lit(bound), _VALUE.abs())
        order = pl.when((order == 0) & excludes_itself).then(side).otherwise(order)
        wanted = 1 if key in ("at_least", "above") else -1
        is_met = order != -wanted if key in ("at_least", "at_most") else order == wanted
        tests.append(pl.when(~is_open | (is_met == (side == wanted))).then(is_met))
    return pl.all_horizontal(tests)


def meets_change(rule: Change) -> pl.Expr:
    """Says whether `value` is far enough from `baseline`. It is null for a multiple of a baseline of 0 or less."""
    bound: pl.Expr
    if rule.times:
        bound = pl.when(_BASELINE > 0).then(_BASELINE * rule.times)
    else:
        bound = _BASELINE + (rule.rises_by or 0) - (rule.falls_by or 0)
    order = _order(_VALUE, bound, _VALUE.abs() + _BASELINE.abs())
    return order >= 0 if rule.is_rise else order <= 0


def _order(value: pl.Expr, bound: pl.Expr, size: pl.Expr) -> pl.Expr:
    """Gives -1, 0 or 1 as the value is below, at or above the bound. `size` is that of the rounded numbers."""
    excess = value - bound
    return pl.when(excess.abs() <= _TOLERANCE * size).then(0).otherwise(excess.sign()).cast(pl.Int8)
