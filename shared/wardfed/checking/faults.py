"""Every value that a model reads and could not use. Training passes over a few; a prediction must name them all."""

from collections import Counter
from typing import NamedTuple

from wardfed.checking.problems import by_variable, listed
from wardfed.data.cohort.tally import Tally
from wardfed.data.ingestion.findings import Findings
from wardfed.dictionary.lookup import built_in
from wardfed.study.schema import Study

_MOST_SHOWN = 5


class Fault(NamedTuple):
    """A message about the values of one variable that could not be used."""

    variable: str
    message: str


def faults(study: Study, tally: Tally, findings: Findings) -> list[Fault]:
    """Returns a fault for each variable and cause, such as an unknown unit, an impossible value or an unknown level."""
    variables = study.variables
    names = {built_in().key(name): name for name in variables.names}
    numbers = variables.series | variables.static
    found = []

    def add(code: str, count: int, what: str) -> None:
        if count and (name := names.get(built_in().key(code))):
            found.append(Fault(name, f"{name}: {count:,} {'value is' if count == 1 else 'values are'} {what}."))

    for code, units in by_variable(findings.unknown_units + tally.unknown_units).items():
        number = numbers.get(names.get(built_in().key(code), ""))
        own = f"the model's, {number.unit}" if number and number.unit else "the model's"
        add(code, units.total(), f"in a unit that does not convert to {own}: {listed(units, _MOST_SHOWN)}")
    for code, count in findings.mixed_units.items():
        entry = built_in().variables.get(code)
        pair = f" ({entry.unit} or {entry.mixed_with})" if entry and entry.mixed_with else ""
        add(code, count, f"possible only in the other of its usual units{pair}")
    for code, count in findings.outside_site_range.items():
        add(code, count, "outside the mapping's plausible range")
    for name, texts in by_variable(tally.unreadable).items():
        add(name, texts.total(), f"not a number: {listed(texts, _MOST_SHOWN)}")
    for name, count in (+tally.implausible).items():
        (low, high), unit = numbers[name].plausible, numbers[name].unit
        add(name, count, f"impossible, being outside {low:g} to {high:g} {unit}".rstrip())
    for name, texts in by_variable(tally.unknown_levels).items():
        levels = ", ".join(map(repr, variables.categories[name].levels))
        add(name, texts.total(), f"none of the model's levels ({levels:.200}): {listed(texts, _MOST_SHOWN)}")
    return found


def unread_codes(tally: Tally, findings: Findings) -> Counter[str]:
    """Counts the events that the study did not read, by code.

    Codes that only describe the stay, or that went into a total, are left out.
    """
    entries = built_in().variables
    indirect = {"visit", "row", "other_id", "death_in_hospital", *(name for name in entries if entries[name].moment)}
    indirect.add("days")  # A wide table's clock, which a survival study may read as its time.
    indirect.update(part for name in tally.present if name in entries for part in entries[name].sum_of)
    return Counter({code: count for code, count in (tally.unused + findings.unmapped).items() if code not in indirect})
