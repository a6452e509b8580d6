"""Finds a study by file or template name, and applies `--set` overrides."""

import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from wardfed.errors import UserError
from wardfed.settings import read_toml
from wardfed.study.schema import Study

TEMPLATES = {path.stem: path for path in sorted((Path(__file__).parent / "templates").glob("*.toml"))}


def template_path(name: str) -> Path:
    if name not in TEMPLATES:
        raise UserError(f"There is no template {name!r}. The templates are: {', '.join(TEMPLATES)}.")
    return TEMPLATES[name]


def load_study(name_or_path: str, overrides: Sequence[str] = ()) -> Study:
    path = TEMPLATES.get(name_or_path, Path(name_or_path))
    if not path.exists():
        raise UserError(
            f"{name_or_path!r} is neither a study file nor a template. The templates are: {', '.join(TEMPLATES)}."
        )
    table = read_toml(path)
    for override in overrides:
        _apply(override, table)
    return Study.checked(table, f"The study {name_or_path}")


def _apply(override: str, table: dict[str, Any]) -> None:
    dotted_key, equals, text = (part.strip() for part in override.partition("="))
    if not (dotted_key and equals):
        raise UserError(f"--set takes KEY=VALUE, as in privacy.epsilon=1, not {override!r}.")
    *parents, key = dotted_key.split(".")
    for parent in parents:
        table = table.setdefault(parent, {})
        if not isinstance(table, dict):
            raise UserError(f"--set {dotted_key}: {parent!r} is a value and has no keys of its own.")
    try:
        table[key] = tomllib.loads(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        table[key] = text  # A shell strips the quotes from a word.
