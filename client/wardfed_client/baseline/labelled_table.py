"""Any table with a label column, as features and classes. No label has a say in how a feature is read."""

import difflib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from wardfed.data import parsing
from wardfed.data.files.discovery import SourceFile
from wardfed.data.files.table_layout import is_id
from wardfed.data.files.tables import Table, open_table, table_name
from wardfed.data.mapping import Mapping
from wardfed.data.readers.table.reader import USUAL_NAMES
from wardfed.errors import UserError
from wardfed.naming import plain_name
from wardfed_client.baseline.arff import ArffTable
from wardfed_client.baseline.rows import Floats, Integers, LabelledRows, groups_of

_MOST_CLASSES = 20
_MOST_LEVELS = 30  # Of a text column. Rarer ones are told from these, but not from each other.
_LEAST_NUMBER_SHARE = 0.9
_LARGEST_NUMBER = 1e30
_WITH_UNIT = r"^\s*([+-]?[\d.,]*\d)\s*([\p{L}%°][\p{L}/%²³]*)\s*$"
_YES = ("1", "true", "yes", "y", "positive", "checked")


@dataclass(frozen=True, repr=False)
class LabelledTable:
    """A table as the baseline learns from it, with remarks for the user on how it was read."""

    rows: LabelledRows
    columns: list[str]  # Those that became features.
    remarks: list[str]


def read_labelled_table(path: Path, label: str, id_column: str | None, mapping: Mapping) -> LabelledTable:
    """Reads the table at `path`, with the column `label` as the classes and every usable other one as features.

    Rows with the same value in `id_column` are one patient's. Without it, the mapping or a usual name finds the ids.
    """
    remarks: list[str] = []
    id_column = id_column or mapping.table.patient
    table = _opened(path, mapping.encoding, id_column, remarks)
    label = _heading(table, label)
    id_column = id_column or next(filter(table.has, USUAL_NAMES["patient"]), None)
    id_column = id_column and _heading(table, id_column)
    if id_column == label:
        raise UserError(f"The column {label!r} cannot be both the label and the patient's id.")
    cells = _labelled_cells(table, label, remarks)
    labels, classes = _classes(cells[label], mapping)

    ignored = {plain_name(name) for name in (label, id_column or "", *mapping.ignore)}
    columns, blocks = [column for column in cells if plain_name(column.name) not in ignored], {}
    for column in columns:
        try:
            if (block := _features(column, mapping, remarks)) is not None:
                blocks[column.name] = block
        except UserError as error:
            raise UserError(f"{table.name}, column {column.name!r}: {error}") from None
    _refuse_mixed_marks(columns, mapping, table.name)
    patients = _patients(cells[id_column], remarks) if id_column else np.arange(len(cells))
    features = np.column_stack([np.empty((len(cells), 0), np.float32), *blocks.values()])
    rows = LabelledRows(features, labels, groups_of(features, patients, remarks), classes)
    rows.check_enough(table.name)
    if not blocks:
        raise UserError(f"{table.name} has no column to learn from: each is an id, free text or one value throughout.")
    return LabelledTable(rows, list(blocks), remarks)


def _opened(path: Path, encoding: str, id_column: str | None, remarks: list[str]) -> Table:
    is_arff = path.suffix.lower() == ".arff"
    if not path.is_file():
        raise UserError(f"There is no file {path}. Give one table.")
    if not is_arff and table_name(path) is None:
        raise UserError(f"{path} is not a table. Give a CSV, TSV, Parquet, xlsx or ARFF file.")
    file = SourceFile(path, path, encoding)
    return ArffTable(file) if is_arff else open_table(file, remarks, id_column)


def _heading(table: Table, wanted: str) -> str:
    if plain_name(wanted) and (at := table.position(wanted)) is not None:
        return table.headings[at]
    close = difflib.get_close_matches(wanted, table.headings, n=1)
    hint = f"Did you mean {close[0]!r}?" if close else f"Its header seems to be: {', '.join(table.headings)!r:.300}."
    raise UserError(f"{table.name} has no column {wanted!r}. {hint}")


def _labelled_cells(table: Table, label: str, remarks: list[str]) -> pl.DataFrame:
    """Columns are put in order of name, so that the file's order does not change the result."""
    named = sorted(filter(plain_name, table.headings), key=plain_name)
    if len(named) < len(table.headings):
        remarks.append("Columns without a name were left out.")
    cells = table.read(named)
    labelled = cells.filter(parsing.texts(cells[label]).is_not_null())
    if labelled.is_empty():
        raise UserError(f"{table.name} has no row with a value in {label!r}.")
    if len(labelled) < len(cells):
        remarks.append(f"Rows without a label were left out: {len(cells) - len(labelled):,}.")
    return labelled


def _words(cells: pl.Series) -> pl.Series:
    text = parsing.texts(cells).str.normalize("NFKC").str.to_lowercase()
    return text.str.replace_all(r"[\s\x00]+", " ").str.strip_chars_end(". ")


def _without_unit(cells: pl.Series) -> pl.Series:
    """Takes the unit off each number, if it is the same unit throughout."""
    if cells.dtype != pl.String or cells.str.extract(_WITH_UNIT, 2).drop_nulls().n_unique() != 1:
        return cells
    return cells.str.replace(_WITH_UNIT, "${1}")


def _at_bounds(cells: pl.Series, mapping: Mapping) -> pl.Series:
    """Among plain numbers, `<0.01` counts at its bound. Without any, `<30` and `>30` are levels."""
    if cells.dtype != pl.String or not (bounds := parsing.bounds(cells, mapping)).count():
        return cells
    return bounds.fill_null(cells) if parsing.numbers(cells, mapping).count() else cells


def _refuse_mixed_marks(columns: list[pl.Series], mapping: Mapping, source: str) -> None:
    """A decimal comma in one column makes 1.250 doubtful in every other."""
    try:
        if texts := [column.unique().alias("cell") for column in columns if column.dtype == pl.String]:
            parsing.numbers(pl.concat(texts), mapping)
    except UserError as error:
        raise UserError(f"{source}: {error}") from None


def _classes(cells: pl.Series, mapping: Mapping) -> tuple[Integers, list[str]]:
    """Returns each row's label, and the classes. Of two, the one to find says yes, or else is the rarer."""
    numbers = parsing.numbers(cells, mapping) if cells.dtype != pl.Boolean else pl.Series([None] * len(cells))
    words = parsing.texts(numbers).fill_null(_words(cells))
    found, labels, counts = np.unique(words.to_numpy(), return_inverse=True, return_counts=True)
    classes: list[str] = found.tolist()
    if len(classes) == 1:
        raise UserError(f"Every label in {cells.name!r} is {classes[0]!r:.60}. There must be two classes or more.")
    if len(classes) > _MOST_CLASSES:
        raise UserError(
            f"{cells.name!r} has {len(classes):,} different values. "
            f"The baseline tells up to {_MOST_CLASSES} classes apart, and does not predict a number."
        )
    if len(classes) > 2:
        return labels, classes
    says_yes = [name in _YES and set(classes) != {"1", "2"} for name in classes]
    is_first = says_yes[0] if any(says_yes) else counts[0] < counts[1]
    return (1 - labels, classes[::-1]) if is_first else (labels, classes)


def _patients(cells: pl.Series, remarks: list[str]) -> Integers:
    ids = parsing.identifiers(cells).to_frame().select(parsing.comparable_id(pl.first())).to_series()
    if ids.has_nulls():
        raise UserError(f"{cells.name!r} is empty in {ids.null_count():,} of the rows. Fill in each patient's id.")
    remarks.append(f"Rows with the same {cells.name!r} stay in one fold.")
    return ids.rank("dense").to_numpy()


def _features(cells: pl.Series, mapping: Mapping, remarks: list[str]) -> Floats | None:
    """Returns one column for a number, one for each common level of a text, or None to leave the column out."""

    def leave_out(reason: str) -> None:
        remarks.append(f"{cells.name!r} was left out: {reason}.")

    words = _words(cells)
    filled, distinct = words.count(), words.drop_nulls().n_unique()
    is_code = is_id(cells.name, None)
    if words.n_unique() == 1:
        leave_out("it is the same in every row")
    elif is_code and distinct > min(_MOST_LEVELS, filled / 2):
        leave_out("it is an id. If it names the patient, give it as --id")
    elif (
        not is_code
        and (numbers := parsing.numbers(_at_bounds(_without_unit(cells), mapping), mapping)).count()
        >= _LEAST_NUMBER_SHARE * filled
    ):
        if len(odd := words.filter(numbers.is_null()).drop_nulls()):
            remarks.append(
                f"In {cells.name!r}, text such as {odd[0]!r:.40} counts as missing: {len(odd):,} of its cells."
            )
        if not _counts_rows(numbers):
            return numbers.clip(-_LARGEST_NUMBER, _LARGEST_NUMBER).cast(pl.Float32).to_numpy()
        leave_out("it numbers the rows")
    elif distinct > max(filled / 2, 2):
        leave_out("it is an id, a date or free text")
    else:
        tally = words.drop_nulls().rename("level").value_counts().sort("count", "level", descending=True)
        levels = tally["level"][:_MOST_LEVELS]
        if not is_code and 2 * words.str.contains(r"^[+-]?\d").sum() > filled:
            remarks.append(f"{cells.name!r} is read as categories, since too many of its cells are not plain numbers.")
        return np.column_stack([words.eq_missing(level).to_numpy() for level in levels]).astype(np.float32)
    return None


def _counts_rows(numbers: pl.Series) -> bool:
    """Says whether these are whole numbers that are all different, and either nearly consecutive or in order."""
    values = numbers.to_numpy()
    if numbers.has_nulls() or (values % 1).any() or numbers.n_unique() < len(values):
        return False
    return bool(np.ptp(values) < 2 * len(values)) or numbers.is_sorted()
