"""The units and plausible ranges that a study's rules take from its variables, or else from the dictionary."""

from typing import Any

from wardfed.dictionary.lookup import built_in


def fill_in_rules(rules: dict[str, Any], numbers: dict[str, Any]) -> None:
    """Completes the rules on numbers in place. A part of the wrong type is left for the schema to name."""
    dictionary = built_in()
    declared = {dictionary.key(name): number for name, number in numbers.items() if isinstance(number, dict)}
    for rule in rules.values():
        if not (isinstance(rule, dict) and isinstance(code := rule.get("of"), str)):
            continue
        if str(rule.get("kind", "threshold")).lower() not in ("threshold", "change"):
            continue
        if number := declared.get(dictionary.key(code)):
            rule |= {key: number[key] for key in ("unit", "plausible") if key in number} | rule
        elif entry := dictionary.variables.get(name := dictionary.name_of(code)):
            unit = rule.setdefault("unit", entry.unit)
            if entry.plausible and isinstance(unit, str) and (change := dictionary.conversion(name, entry.unit, unit)):
                rule.setdefault(
                    "plausible", [float(f"{end * change.times + change.plus:.6g}") for end in entry.plausible]
                )
