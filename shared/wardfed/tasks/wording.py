"""Lengths of time, numbers and lists, as people say them."""

import re
from collections.abc import Iterable

_MOST_PLAIN_HOURS = 72  # Clinicians count up to here in hours.
_MOST_ODD_HOURS = 240
_PLAIN_UNIT = re.compile(r"[A-Za-z0-9µ²°%/*^.\[\]]{0,14}")


def duration(hours: float) -> str:
    """Returns a length of time in hours, days or years. A year may have 365 days or 366."""
    days, years = hours / 24, round(hours / (24 * 365.25))
    if years and 365 * years <= days <= 366 * years:
        return _counted(years, "year")
    if hours <= _MOST_PLAIN_HOURS or (hours % 24 and hours <= _MOST_ODD_HOURS):
        return _counted(hours, "hour")
    return _counted(hours // 24, "day") + f" and {_counted(hours % 24, 'hour')}" * bool(hours % 24)


def amount(number: float, unit: str = "") -> str:
    """Returns a number with all its digits, and its unit. An odd unit is quoted, so it cannot pass for other words."""
    shown = unit if _PLAIN_UNIT.fullmatch(unit) else f"(in the unit {unit!r})"
    return f"{number:,.12g} {shown}".rstrip()


def joined(items: Iterable[object], conjunction: str) -> str:
    """Returns the items as in "a, b or c"."""
    *firsts, last = list(map(str, items)) or [""]
    return f"{', '.join(firsts)} {conjunction} {last}" if firsts else last


def _counted(count: float, noun: str) -> str:
    return amount(count, noun + "s" * (count != 1))
