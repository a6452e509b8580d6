"""A study and the dictionary. What a file leaves out is filled in before the digest is taken."""

from typing import Any

from wardfed.dictionary.lookup import built_in
from wardfed.errors import UserError
from wardfed.models.backbones.packaged.installed import digest_of_installed
from wardfed.study.schema import Study
from wardfed.study_files.rule_defaults import fill_in_rules


def fill_in(table: dict[str, Any]) -> None:
    """Completes a study's table in place, with the dictionary's units and ranges and the digests of what it pins.

    A part of the wrong type is left for the schema to name.
    """
    _fill_in_largest_error(_part(table, "task"))
    variables = _part(table, "variables")
    finds_scales = str(variables.get("scaling", "quantile")).lower() == "quantile" and not variables.get("series")
    for group in ("series", "static"):
        for name in _part(variables, group):
            _fill_in_number(name, _part(variables[group], name), finds_scales)
    fill_in_rules(_part(table, "rules"), _part(variables, "series") | _part(variables, "static"))
    model = _part(table, "model")
    if isinstance(model.get("name"), str) and str(model.get("kind")).lower() == "package" and "digest" not in model:
        model["digest"] = digest_of_installed(model["name"])
    notes = _part(variables, "notes")
    if isinstance(notes.get("encoder"), str) and not {"digest", "width"} <= notes.keys():
        from wardfed.study_files.encoder_files import EncoderFiles

        files = EncoderFiles.fetch(notes["encoder"])
        notes |= {"digest": files.digest, "width": files.width} | notes


def _fill_in_largest_error(task: dict[str, Any]) -> None:
    """A signed study without the key keeps the sum that it was planned with, so the schema cannot have this default."""
    match task:
        case {"log": True, "typical": [_, int() | float() as high]} if 1e-9 <= high <= 1e17:
            task.setdefault("largest_error", 4 * high)


def check_against_dictionary(study: Study) -> None:
    """Raises UserError if two names mean one variable, the outcome selects patients, or a unit cannot be converted."""
    dictionary, variables = built_in(), study.variables
    by_key = {dictionary.key(study.task.outcome): study.task.outcome}
    for name in variables.names:
        if (other := by_key.setdefault(dictionary.key(name), name)) != name:
            raise UserError(f"In the study {study.name}, {other!r} and {name!r} are one variable. Remove one.")
    # A named rule is judged there on the window alone, which an outcome with a horizon follows.
    choosing = [name for name, rule in study.task.include.items() if rule.met is None or not study.task.horizon_hours]
    if dictionary.key(study.task.outcome) in map(dictionary.key, choosing):
        raise UserError(f"In the study {study.name}, task.include chooses patients by the outcome. Remove that rule.")
    for name, number in (variables.series | variables.static).items():
        known = dictionary.name_of(name)
        if (
            (entry := dictionary.variables.get(known))
            and entry.unit
            and not dictionary.conversion(known, entry.unit, number.unit)
        ):
            raise UserError(
                f"In the study {study.name}, {name} is in {number.unit!r}, to which {entry.unit} cannot be converted."
            )


def _fill_in_number(name: str, number: dict[str, Any], finds_scales: bool) -> None:
    entry = built_in().variables.get(built_in().name_of(name))
    if entry and number.get("unit", entry.unit) == entry.unit:
        # Values are cut at three widths of `normal`, so the dictionary's would hide a BMI over 41 or an age under 5.
        has_only_range = finds_scales and number.keys() & {"normal", "plausible", "log"} == {"plausible"}
        keys = {"unit"} if has_only_range else {"unit", "normal", "plausible", "log"}
        number |= entry.model_dump(include=keys, exclude_none=True) | number


def _part(table: dict[str, Any], key: str) -> dict[str, Any]:
    part = table.get(key)
    return part if isinstance(part, dict) else {}
