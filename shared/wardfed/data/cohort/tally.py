"""How a study's cohort and variables fared on some records. It comes from patients, and must stay local."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass(repr=False)
class Tally:
    """Counts of who entered a study's cohort and which values it could use, added to as examples are built."""

    patients: int = 0
    excluded: Counter[str] = field(default_factory=Counter)  # Examples, by the first reason that applies.
    without_index: int = 0
    left_out: dict[str, str] = field(default_factory=dict)  # Each patient's reason by id, if the study counts those.
    labelled: int = 0  # Examples.
    outcomes: int | None = None  # In all the records, with any value but a no. None where no labels were sought.
    impossible_orders: Counter[str] = field(default_factory=Counter)  # Patients, by the order.
    coded_later: Counter[str] = field(default_factory=Counter)  # Examples that meet a rule only after the window.
    rules_met: Counter[str] = field(default_factory=Counter)  # Patients who ever meet it, by named rule.
    rule_values: Counter[str] = field(default_factory=Counter)  # Values at any time, by the rule on numbers.
    unusable_rule_values: Counter[str] = field(default_factory=Counter)  # Those among them that it cannot use.
    unused: Counter[str] = field(default_factory=Counter)  # Events, by code.
    present: set[str] = field(default_factory=set)  # Variables that any event has.
    ids: set[str] = field(default_factory=set)  # The keys of the codes whose values were hidden, being ids.
    hidden_negatives: int = 0  # Outcomes among those that the study would have read as no.
    recorded: Counter[str] = field(default_factory=Counter)  # Events in a usable unit, by variable.
    unreadable: Counter[tuple[str, str]] = field(default_factory=Counter)  # By variable and text.
    unknown_units: Counter[tuple[str, str]] = field(default_factory=Counter)  # By variable and unit.
    # The rest count values in the windows, by variable.
    seen: Counter[str] = field(default_factory=Counter)  # With repeats and empty ones, as in `recorded`.
    values: Counter[str] = field(default_factory=Counter)
    implausible: Counter[str] = field(default_factory=Counter)
    extreme: Counter[str] = field(default_factory=Counter)
    unknown_levels: Counter[tuple[str, str]] = field(default_factory=Counter)  # And by text.
