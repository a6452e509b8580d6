"""TOML files and their overrides, checked against a schema, with every problem reported at once."""

import difflib
import tomllib
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Self

import tomli_w
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    model_validator,
)
from pydantic_core import ErrorDetails

from wardfed.errors import UserError
from wardfed.files import decode_text, read_limited, replace_file
from wardfed.kinds import class_of, known_kind
from wardfed.limits import MOST_SETTINGS_BYTES


def _ascending(pair: tuple[float, float]) -> tuple[float, float]:
    if not pair[0] < pair[1]:
        raise ValueError("a range is [low, high], with low below high")
    if max(map(abs, pair)) > 1e12:
        raise ValueError("a range lies within ±1e12")
    return pair


AnyCase = BeforeValidator(lambda word: word.lower() if isinstance(word, str) else word)
Range = Annotated[tuple[float, float], Field(strict=False), AfterValidator(_ascending)]


class Settings(BaseModel):
    """An immutable table of settings that refuses unknown keys and converts no types."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)

    @classmethod
    def known_keys(cls) -> list[str]:
        """Returns the keys that the table may have."""
        return list(cls.model_fields)

    @model_validator(mode="before")
    @classmethod
    def _name_unknown_keys(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        problems = []
        for key in table:
            if key not in cls.model_fields and key not in (known := cls.known_keys()):
                close = difflib.get_close_matches(key.lower(), known, n=1)
                hint = f"did you mean {close[0]!r}?" if close else f"the keys here are {', '.join(known)}"
                problems.append(f"unknown key {key!r} ({hint})")
        if problems:
            raise ValueError("; ".join(problems))
        return table

    @classmethod
    def checked(cls, table: Any, source: str) -> Self:
        """Returns the settings in a table, or raises one UserError that names `source` and every problem."""
        try:
            return cls.model_validate(table)
        except ValidationError as error:
            problems = "\n".join(f"  {_describe(problem)}" for problem in error.errors())
            raise UserError(f"{source} is not valid:\n{problems}") from None

    @classmethod
    def from_file(cls, path: Path) -> Self:
        """Reads and checks a TOML file."""
        return cls.checked(read_toml(path), str(path))

    @classmethod
    def from_file_and_environment(cls, path: Path, prefix: str, environment: Mapping[str, str]) -> Self:
        """Reads and checks a TOML file, after applying the environment's variables that begin with `prefix`.

        `PREFIX_POLICY__UNITS` overrides `policy.units`. An empty variable counts as unset.
        """
        table = read_toml(path)
        names = sorted(name for name in environment if name.upper().startswith(prefix) and environment[name].strip())
        for name in names:
            if environment[name].lstrip().startswith("{"):  # It would put every key that it lacks back to the default.
                raise UserError(f"{name} cannot set a whole table. Set each key, as {name}__KEY.")
            *parents, key = name[len(prefix) :].lower().split("__")
            table_at(table, parents, name)[key] = toml_value(environment[name].strip())
        return cls.checked(table, f"{path}, with {', '.join(names)} from the environment," if names else str(path))

    def to_toml(self) -> bytes:
        """Returns the settings as TOML, without the keys whose value is None."""
        return tomli_w.dumps(self.model_dump(mode="json", exclude_none=True), multiline_strings=True).encode()

    def save(self, path: Path, mode: int = 0o600) -> None:
        """Writes the settings atomically to a TOML file, which by default only its owner can read."""
        replace_file(path, self.to_toml(), mode)


def by_kind(kinds: Mapping[str, str], default: str) -> BeforeValidator:
    """Returns a validator that reads a table as the class that its key `kind` names."""
    name = TypeAdapter(dict[str, Annotated[str, BeforeValidator(partial(known_kind, kinds))]])

    def as_its_kind(table: Any) -> Any:
        if isinstance(table, Settings):
            return table
        if not isinstance(table, dict):
            raise ValueError("must be a table")
        tag = name.validate_python({"kind": table.get("kind", default)})
        return class_of(kinds, tag["kind"]).model_validate(table | tag)

    return BeforeValidator(as_its_kind)


def read_toml(path: Path) -> dict[str, Any]:
    """Returns the table in a TOML file. Raises UserError if it is unreadable, too large or not TOML."""
    return parse_toml(read_limited(path, MOST_SETTINGS_BYTES), str(path))


def parse_toml(content: bytes, source: str) -> dict[str, Any]:
    """Returns the table in TOML bytes, or raises a UserError that names `source`."""
    try:
        return tomllib.loads(decode_text(content, source))
    except ValueError as error:
        raise UserError(f"{source} is not valid TOML: {error}.") from None
    except RecursionError:
        raise UserError(f"{source} nests its values too deeply.") from None


def toml_value(text: str) -> Any:
    """Reads a text as a TOML value, or else takes it as a string."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        return text  # A shell strips the quotes from a word.


def table_at(table: dict[str, Any], keys: Sequence[str], source: str) -> dict[str, Any]:
    """Returns the table at the path `keys`, and adds it if it is absent."""
    for parent in keys:
        table = table.setdefault(parent, {})
        if not isinstance(table, dict):
            raise UserError(f"{source}: {parent!r} is a value and has no keys of its own.")
    return table


def _describe(problem: ErrorDetails) -> str:
    key = ".".join(map(str, problem["loc"]))
    text = problem["msg"].removeprefix("Value error, ")
    if not isinstance(problem["input"], dict) and "@" not in str(problem["input"]):  # A URL can hold a password.
        text += f" (got {problem['input']!r:.60})"
    return f"{key}: {text}" if key else text
