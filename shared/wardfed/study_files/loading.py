"""Finds a study by file or template name, and applies `--set` overrides."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from wardfed.errors import UserError
from wardfed.settings import Settings, override, read_toml
from wardfed.study.format_1 import as_it_was_meant, without_foreign_keys
from wardfed.study.schema import FORMAT_VERSION, Study
from wardfed.study_files.defaults import check_against_dictionary, fill_in

TEMPLATES = {path.stem: path for path in sorted((Path(__file__).parent / "templates").glob("*.toml"))}


def template_path(name: str) -> Path:
    """Returns the file of a built-in template, or raises UserError with the names that there are."""
    if name not in TEMPLATES:
        raise UserError(f"There is no template {name!r}. The templates are: {', '.join(TEMPLATES)}.")
    return TEMPLATES[name]


def load_study(source: str | dict[str, Any], overrides: Sequence[str] = ()) -> Study:
    """Returns the checked study from a file, a template or a file's keys, with defaults filled in.

    Each of the `overrides` is a `KEY=VALUE`.
    """
    path = _path_of(source, Path()) if isinstance(source, str) else Path()
    table = read_toml(path) if isinstance(source, str) else copy.deepcopy(source)
    is_format_1 = table.get("format_version") == 1
    for pair in overrides:
        _apply(pair, table)
    keys = [pair.partition("=")[0].strip().split(".") for pair in overrides]
    model_keys = [key[1] for key in keys if key[0] == "model" and key[1:]]

    def folder_for(key: str) -> Path:
        """A path in the file starts from the file, and one on the command line from the working folder."""
        return Path() if any(pair.partition("=")[0].strip().startswith(key) for pair in overrides) else path.parent

    if "about" in table:
        table = _about(table, folder_for("about"))
    if is_format_1:
        table = as_it_was_meant(table, kept=model_keys) | {"format_version": FORMAT_VERSION}
    elif "kind" in model_keys:  # The file's other keys were written for its own kind.
        table = without_foreign_keys(table, kept=model_keys)
    training = table.get("training")
    named = training.pop("init") if isinstance(training, dict) and _names_a_model(training.get("init")) else None
    fill_in(table)
    study = Study.checked(table, f"The study {source}" if isinstance(source, str) else "The study")
    check_against_dictionary(study)
    return _started(study, named, folder_for("training.init")) if named and study.trains else study


class _NamedModel(Settings):
    model: str
    public: bool = False


def _names_a_model(init: object) -> bool:
    return isinstance(init, str) or (isinstance(init, dict) and "weights" not in init)


def _started(study: Study, named: object, folder: Path) -> Study:
    from wardfed.results.warm_start import start_from  # It brings torch.

    given = _NamedModel.checked({"model": named} if isinstance(named, str) else named, "training.init")
    start = start_from(folder / given.model, study, is_public=given.public)
    return study.model_copy(update={"training": study.training.model_copy(update={"init": start})})


def _path_of(name_or_path: str, folder: Path) -> Path:
    path = TEMPLATES.get(name_or_path, folder / name_or_path)
    if not path.exists():
        raise UserError(
            f"{name_or_path!r} is neither a study file nor a template. The templates are: {', '.join(TEMPLATES)}."
        )
    return path


def _about(table: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Completes an analysis's table with all that it does not say itself, from the study that it is about."""
    about = str(table.pop("about"))
    other = read_toml(_path_of(about, folder))
    if "about" in other:
        raise UserError(f"about = {about!r} is itself about another study. Name the study that is to be trained.")
    if other.get("format_version") == 1:
        other = as_it_was_meant(other) | {"format_version": FORMAT_VERSION}
    if isinstance(privacy := other.get("privacy"), dict):
        privacy.pop("most_patients_per_site", None)  # How many there are is what it asks.
    return _merged(other, {"name": f"{table.get('purpose', 'a study')} of {other.get('name')}"[:60].strip()} | table)


def _merged(table: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    shared = [key for key, value in over.items() if isinstance(value, dict) and isinstance(table.get(key), dict)]
    return table | over | {key: _merged(table[key], over[key]) for key in shared}


def _apply(pair: str, table: dict[str, Any]) -> None:
    dotted_key, equals, text = (part.strip() for part in pair.partition("="))
    if not (dotted_key and equals):
        raise UserError(f"--set takes KEY=VALUE, as in privacy.epsilon=1, not {pair!r}.")
    override(table, dotted_key.split("."), text, f"--set {dotted_key}")
