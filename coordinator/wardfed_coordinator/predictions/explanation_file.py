"""Explanations as a table, and the CSV and JSON files that `explain` writes."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

import polars as pl
import polars.selectors as cs

from wardfed.data.spreadsheets import as_inert_text
from wardfed.errors import UserError
from wardfed.explanation.explanation import Explanation
from wardfed.files import refuse_to_replace, writing_to

_READINGS = ("value", "lowest", "highest")
_SCHEMA = pl.Schema(
    {"id": pl.String(), "hour": pl.Int64(), "class": pl.String(), "prediction": pl.Float64(), "score": pl.Float64()}
    | dict.fromkeys(("variable", "name", *_READINGS, "unit", "level", "code", "period"), pl.String())
    | {"from_hour": pl.Int64(), "to_hour": pl.Int64(), "contribution": pl.Float64()}
)
_OPENINGS = {".csv": ",".join(_SCHEMA) + "\n", ".json": '{"format_version": 1, "explanations": ['}


def explanation_table(explanations: Iterable[Explanation]) -> pl.DataFrame:
    """Returns the explanations as one data frame, with the columns of the CSV file that `wardfed explain` writes.

    Each explanation has a row for its baseline, and one for each variable, or for each of the variable's periods or
    codes. The `contribution` of those rows adds up to `score`.
    """
    return pl.DataFrame([row for one in explanations for row in _rows(one)], _SCHEMA, orient="row")


def _rows(explanation: Explanation) -> Iterator[tuple[object, ...]]:
    whose = explanation.id, explanation.hour, explanation.class_name, explanation.prediction, explanation.score
    yield *whose, "(baseline)", "Nothing recorded", *[None] * 9, explanation.baseline
    for one in explanation.contributions:
        told = {which: str(reading) for which, reading in one.readings}
        readings = told.get("latest") or told.get("first"), told.get("lowest"), told.get("highest")
        what = *whose, one.variable, one.name, *readings, one.unit or None, one.level
        for period in one.by_time:
            yield *what, None, period.period, period.from_hour, period.to_hour, period.contribution
        for code, share in one.by_code or ([] if one.by_time else [(None, one.contribution)]):
            yield *what, code, None, None, None, share


def check_replaceable(path: Path) -> None:
    """Raises UserError unless `path` ends in .csv or .json, and is new, empty or an earlier explanation file."""
    if not (opening := _OPENINGS.get(path.suffix.lower())):
        raise UserError(f"{path} must end in .csv or .json.")
    refuse_to_replace(path, "explanation file", unless=lambda head: head.startswith(opening.encode()))


def write_explanations(path: Path, parts: Iterable[list[Explanation]]) -> None:
    """Writes the explanations part by part, as CSV or JSON according to the path's suffix."""
    suffix = path.suffix.lower()
    with writing_to(path), path.open("w", encoding="utf-8", newline="") as file:
        file.write(_OPENINGS[suffix])
        (_write_csv if suffix == ".csv" else _write_json)(file, parts)


def _write_csv(file: IO[str], parts: Iterable[list[Explanation]]) -> None:
    for table in map(explanation_table, parts):
        from_users = table.select(cs.string() - cs.by_name(_READINGS))
        file.write(table.with_columns(map(as_inert_text, from_users)).write_csv(include_header=False))


def _write_json(file: IO[str], parts: Iterable[list[Explanation]]) -> None:
    for at, explanation in enumerate(one for part in parts for one in part):
        file.write((",\n" if at else "\n") + json.dumps(explanation.as_json(), ensure_ascii=False))
    file.write("\n]}\n")
