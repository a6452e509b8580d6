"""Finds a study by file or template name, and applies `--set` overrides."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from wardfed.errors import UserError
from wardfed.settings import Settings, read_toml, table_at, toml_value
from wardfed.study.format_1 import as_it_was_meant, without_foreign_keys
from wardfed.study.schema import FORMAT_VERSION, Study
from wardfed.study_files.defaults import check_against_dictionary, fill_in

Overrides = Sequence[str] | Mapping[str, Any]

TEMPLATES = {path.stem: path for path in sorted((Path(__file__).parent / "templates").glob("*.toml"))}


def template_path(name: str) -> Path:
    """Returns the file of a built-in template, or raises UserError with the names that there are."""
    if name not in TEMPLATES:
        raise UserError(f"There is no template {name!r}. The templates are: {', '.join(TEMPLATES)}.")
    return TEMPLATES[name]


def load_study(source: str | Mapping[str, Any], overrides: Overrides = ()) -> Study:
    """Returns the checked study from a file, a template or a file's keys, with defaults filled in.

    The `overrides` are texts of the form `KEY=VALUE`, or a mapping whose keys are dotted or nested.
    """
    path = _path_of(source, Path()) if isinstance(source, str) else Path()
    table = read_toml(path) if isinstance(source, str) else _plain(source, "The study")
    is_format_1 = table.get("format_version") == 1
    changes = _changes(overrides)
    for keys, value in changes:
        parent = table_at(table, keys[:-1], f"--set {'.'.join(keys)}")
        if not (isinstance(overrides, Mapping) and value == {} and keys[-1] in parent):  # Dicts are merged.
            parent[keys[-1]] = value
    model_keys = [keys[1] for keys, _ in changes if keys[0] == "model" and keys[1:]]

    def folder_for(key: str) -> Path:
        """A path in the file starts from the file, and one on the command line from the working folder."""
        return Path() if any(".".join(keys).startswith(key) for keys, _ in changes) else path.parent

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
    if str(table.get("purpose")).lower() == "validation":
        from wardfed.study_files.about_a_model import validation_of  # It brings torch.

        other = validation_of(folder / about, table)
    else:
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


def _changes(overrides: Overrides) -> list[tuple[list[str], Any]]:
    """Returns the path of keys and the new value of each override."""
    if isinstance(overrides, Mapping):
        return list(_leaves(_plain(overrides, "The overrides")))
    changes = []
    for pair in overrides:
        dotted_key, equals, text = (part.strip() for part in pair.partition("="))
        if not (dotted_key and equals):
            raise UserError(f"--set takes KEY=VALUE, as in privacy.epsilon=1, not {pair!r}.")
        changes.append((dotted_key.split("."), toml_value(text)))
    return changes


def _leaves(table: dict[str, Any]) -> Iterator[tuple[list[str], Any]]:
    for dotted_key, value in table.items():
        below = _leaves(value) if isinstance(value, dict) and value else [([], value)]
        yield from (([*dotted_key.split("."), *keys], leaf) for keys, leaf in below)


def _plain(table: Mapping[str, Any], source: str) -> dict[str, Any]:
    """Returns a deep copy that has only the types of a file, where a notebook may have tuples, arrays or paths."""

    def as_in_a_file(value: object) -> object:
        if isinstance(value, Mapping):
            return dict(value)
        if isinstance(value, Path):
            return str(value)
        if hasattr(value, "tolist"):
            return value.tolist()
        raise TypeError(f"it has a {type(value).__name__}")

    try:
        return dict(json.loads(json.dumps(table, default=as_in_a_file)))
    except (TypeError, ValueError, RecursionError) as error:
        raise UserError(f"{source} can hold only numbers, texts, lists and dicts: {error}.") from None
