"""Plain tables. A long one has a row for each value; a wide one has a column for each variable."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePath

import polars as pl

from wardfed.data import spelling
from wardfed.data.events import AFTERWARDS, NOMINAL_ADMISSION
from wardfed.data.findings import UNREADABLE_TIME
from wardfed.data.mapping import Mapping
from wardfed.data.readers.rows import number_or_text
from wardfed.data.source import Feed, Source, coded
from wardfed.data.stand_ins import has_stand_ins, resolved
from wardfed.data.table_layout import TOTAL
from wardfed.data.tables import Table, table_name
from wardfed.dictionary.lookup import built_in
from wardfed.dictionary.schema import Entry
from wardfed.errors import UserError
from wardfed.naming import plain_name

_SECONDS = {"hour": 3600, "hours": 3600, "minute": 60, "minutes": 60, "day": 86_400, "days": 86_400}
USUAL_NAMES = {
    "patient": ["patient_id", "subject_id", "person_id", "patient_nbr", "patient_number", "patient", "subject", "mrn"],
    "example": ["encounter_id", "stay_id", "visit_id", "admission_id", "hadm_id", "record_id", "id"],
    "time": ["time", "date_time", "timestamp", "chart_time", "event_time", "date", *_SECONDS],
    "date": ["date"],
    "code": ["code", "loinc", "loinc_code", "item_id", "variable", "parameter", "concept", "measurement", "test"],
    "value": ["value", "numeric_value", "value_num", "result"],
    "unit": ["unit", "units", "value_uom", "uom"],
}
# Rows without a time are put this far apart, so that no window holds two of them.
_ROW_DAYS = 1100
_MOST_UNTIMED_ROWS = 2000
_CELLS_PER_BATCH = 500_000


@dataclass(frozen=True)
class _Roles:
    patient: str | None
    example: str | None
    time: str | None
    date: str | None
    code: str | None
    value: str | None
    unit: str | None

    @classmethod
    def of(cls, table: Table, source: Source) -> "_Roles":
        found = {}
        for role, usual in USUAL_NAMES.items():
            named = getattr(source.mapping.table, role)
            found[role] = next((name for name in ([named] if named else usual) if table.has(name)), None)
        if not (found["code"] and found["value"]):
            found |= dict.fromkeys(("code", "value", "unit"))
        if not found["time"] or plain_name(found["time"]) == plain_name(found["date"] or ""):
            found |= {"time": found["time"] or found["date"], "date": None}
        return cls(**found)


def read(source: Source) -> Iterator[Feed]:
    files = source.files(lambda path: table_name(path) and not re.match(r"(?i)readme|licen[sc]e|~\$", path.name))
    layout = source.mapping.table
    opened = (source.table(file, layout.patient, layout.columns) for file in files)
    tables = {table: _Roles.of(table, source) for table in opened}
    if not tables:
        raise UserError(f"{source.path} holds no table: no .csv, .tsv, .txt, .data, .parquet or .xlsx file.")
    has_patients = any(roles.patient for roles in tables.values())
    for table, roles in () if has_patients else tables.items():
        if not (roles.example or roles.code):
            _refuse_row_as_header(table, source.mapping)
    for role in USUAL_NAMES:
        if (named := getattr(layout, role)) and not any(table.has(named) for table in tables):
            raise UserError(f"No table in {source.path} has the column {named!r}, which the mapping names as {role}.")
    if has_patients:
        if others := [table.name for table, roles in tables.items() if not roles.patient]:
            source.findings.remarks.append(f"Passed over, for want of a patient column: {', '.join(others)}.")
        tables = {table: roles for table, roles in tables.items() if roles.patient}
        if len(columns := {roles.patient or "" for roles in tables.values()}) > 1:
            raise UserError(
                f"The tables in {source.path} name the patient by different columns, {' and '.join(sorted(columns))}. "
                "Give all one column of the same ids, and name it in the mapping as table.patient."
            )
    elif len(tables) > 1 and not layout.file_column:
        raise UserError(
            f"The tables in {source.path} have no patient column to join them by. Name it in the mapping or, "
            "if each file holds other patients, set table.file_column."
        )
    else:
        source.findings.patients_are_guessed = not layout.one_row_per_patient
    any_is_timed = any(roles.time for roles in tables.values())
    ids = [pl.Series(dtype=pl.String)]
    for table, roles in tables.items():
        file = PurePath(table.name)
        name = (file.relative_to(source.path) if source.path in file.parents else PurePath(file.name)).as_posix()
        prefix = f"{name}:" if len(tables) > 1 and not has_patients else ""
        table.counted_in(source.findings.rows_read, table.name)
        yield Feed(table.name, _Reading(source, table, roles, any_is_timed, ids, name, prefix).batches())
    refuse_twin_ids(pl.concat(ids).drop_nulls().unique().sort(), source)


def _refuse_row_as_header(table: Table, mapping: Mapping) -> None:
    dictionary = mapping.dictionary
    if mapping.table.one_row_per_patient and any(
        dictionary.name_of(one) in dictionary.variables for one in table.headings
    ):
        return
    for heading in table.headings:
        is_meant = dictionary.meaning(heading) or heading in mapping.ignore
        if re.fullmatch(r"-?\.?\d[\d.,:/ T-]*", heading) and not is_meant:
            raise UserError(
                f"{table.name} seems to have no header: its first row has {heading!r:.40}, and names no patient "
                "column. Add a header, or name its columns in the mapping, as table.columns. "
                "If that is a heading, list it there under ignore."
            )


def refuse_twin_ids(ids: pl.Series, source: Source) -> None:
    """If 007 and 7 are one person, ε would not hold for them."""
    plain = ids.to_frame("id").with_columns(plain=spelling.comparable_id(pl.col("id")))
    if len(twins := plain.filter(pl.col("plain").is_duplicated()).sort("plain", "id")["id"]):
        raise UserError(
            f"In {source.path}, the ids {twins[0]!r:.40} and {twins[1]!r:.40} could be one patient. "
            "Spell each id one way."
        )


@dataclass(frozen=True)
class _Reading:
    source: Source
    table: Table
    roles: _Roles
    any_is_timed: bool
    ids: list[pl.Series]  # Each batch adds its own.
    file_name: str
    id_prefix: str  # Where each file counts its own patients.

    def batches(self) -> Iterator[pl.DataFrame]:
        roles = self.roles
        keys = {
            "subject_id": roles.patient or roles.example,
            "example": roles.example,
            "time": roles.time,
            "date": roles.date,
        }
        if not keys["subject_id"] and roles.code:
            raise UserError("A long table needs a patient column. Name it in the mapping, as table.patient.")
        if not keys["subject_id"]:
            self.source.findings.ids_are_row_numbers = True
        if roles.code and roles.value:
            cells = {
                "code": roles.code,
                "value": roles.value,
                "unit": roles.unit,
                "text": self.table.has("text_value") and "text_value",
            }
        else:
            if nested := self.table.nested:
                self._remark(f"these columns hold no plain values, and were passed over: {', '.join(nested):.1000}.")
            taken = {plain_name(name or "") for name in (*keys.values(), *nested)} | {""}
            if self.table.has("age"):  # A band beside it says less.
                taken.update(plain_name(one) for one in built_in().variables["age"].names if isinstance(one, str))
            cells = {f"cell {heading}": heading for heading in self.table.headings if plain_name(heading) not in taken}
        columns = {role: name for role, name in (keys | cells).items() if name}
        absent = {role: pl.lit(None, pl.String) for role in keys | cells if role not in columns}
        names, seen, timeless = list(dict.fromkeys(columns.values())), 0, 0
        if not names:
            raise UserError("It has no column with a name and plain values.")
        # Rows without a time are numbered within each patient, which takes the whole table.
        for batch in self.table.batches(names) if roles.time or roles.code else [self.table.read(names)]:
            rows = pl.DataFrame({role: batch[name] for role, name in columns.items()}).with_columns(**absent)
            if not keys["subject_id"]:
                _refuse_total(batch[:, 0])
                if not seen:
                    _refuse_units(batch, self.source.mapping)
                rows = rows.with_columns(subject_id=pl.int_range(seen + 1, seen + 1 + len(rows)))
            seen += len(rows)
            rows = self._timed(self._identified(rows))
            if keys["subject_id"]:
                self.ids.append(rows["subject_id"].unique())
                if self.id_prefix:  # An opt-out list has the id as the file does.
                    plain = pl.col("subject_id").str.strip_prefix(self.id_prefix)
                    yield self.ids[-1].to_frame().with_columns(code=pl.lit("other_id"), value=plain)
            timeless += rows["time"].null_count() - rows["dropped"].count() if roles.time else 0
            yield from self._long(rows) if roles.code else self._wide(rows)
            if column := self.source.mapping.table.file_column:
                yield rows.select("subject_id", "time", "dropped", code=pl.lit(column), value=pl.lit(self.file_name))
        if not seen:
            raise UserError("It has a header and no rows.")
        if timeless:
            self._remark(f"rows without a time ({timeless:,}) hold at all times. Fill in cells that were merged.")

    def _remark(self, text: str) -> None:
        self.source.findings.remarks.append(f"{self.table.name}: {text}")

    def _identified(self, rows: pl.DataFrame) -> pl.DataFrame:
        ids = (spelling.identifiers(rows[role]) for role in ("subject_id", "example"))
        return rows.with_columns((self.id_prefix + one).alias(one.name) if self.id_prefix else one for one in ids)

    def _timed(self, rows: pl.DataFrame) -> pl.DataFrame:
        """With `dropped`, where the time is unreadable. A row of a timed table that has none is left timeless."""
        mapping, written = self.source.mapping, rows["time"]
        if self.roles.date and plain_name(self.roles.time or "") not in _SECONDS:
            written = _with_date(written, rows["date"])
        if self.roles.time:
            if seconds := _SECONDS.get(plain_name(self.roles.time)):
                offset = pl.lit(spelling.numbers(written, mapping) * seconds)
                time: pl.Expr = pl.when(offset.abs() < 1e10).then(
                    NOMINAL_ADMISSION + pl.duration(seconds=offset.clip(-1e10, 1e10))
                )
            else:
                time = pl.lit(spelling.times(written, mapping))
            rows = rows.with_columns(time=time)
            is_unreadable = rows["time"].is_null() & spelling.texts(written).is_not_null()
            if is_unreadable.any() and rows["time"].null_count() == len(rows):
                raise UserError(
                    f"The column {self.roles.time!r} holds {written.filter(is_unreadable)[0]!r:.40}, "
                    "which is not a date. Format it as one or, for time since admission, "
                    "name the column hours, minutes or days."
                )
            return rows.with_columns(dropped=pl.when(is_unreadable).then(pl.lit(UNREADABLE_TIME)))
        rows = rows.with_columns(dropped=pl.lit(None, pl.String), time=pl.lit(None, pl.Datetime("us")))
        if self.any_is_timed:
            return rows
        if self.roles.code:
            if self.roles.example and self.roles.patient:
                raise UserError("A long table with several stays of a patient needs a time column.")
            return rows.with_columns(time=NOMINAL_ADMISSION)
        return self._spaced(rows)

    def _spaced(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Each of a patient's different rows at a time of its own."""
        example, patient = pl.col("example"), pl.col("subject_id")
        named = rows.select(patient, id=example.fill_null(patient), turn=pl.lit(0, pl.Int64))
        if rows["subject_id"].n_unique() == len(rows):
            self._keep_order(named)
            return rows.with_columns(time=NOMINAL_ADMISSION)
        # The patient is among the columns, so the same answers from two patients are no duplicate.
        firsts = rows.with_row_index().select(pl.col("index").min().over(rows.columns))[:, 0]
        turn = pl.col("turn").rank("dense").over(patient, "id").cast(pl.Int64) - 1
        self._keep_order(named.with_columns(turn=firsts).with_columns(turn))
        rows = rows.filter(firsts.is_first_distinct()).sort(example.str.len_bytes(), example, maintain_order=True)
        rows = rows.with_columns(number=pl.int_range(pl.len()).over(patient) * patient.is_not_null())
        if (rows["number"] >= _MOST_UNTIMED_ROWS).any():
            raise UserError(
                f"A patient has over {_MOST_UNTIMED_ROWS:,} rows. Add a time column, or check the patient column."
            )
        return rows.with_columns(time=NOMINAL_ADMISSION + pl.duration(days=pl.col("number") * _ROW_DAYS))

    def _keep_order(self, rows: pl.DataFrame) -> None:
        if not self.source.labelled:
            self.source.findings.rows.append(rows)

    def _long(self, rows: pl.DataFrame) -> Iterator[pl.DataFrame]:
        codes, mapping = spelling.texts(rows["code"]), self.source.mapping
        code, distinct = pl.lit(codes), codes.drop_nulls().unique()
        outcomes = [one for one in distinct if self._is_outcome(one)]
        for one in (one for one in distinct if has_stand_ins(one, mapping)):
            at, cells = (codes == one).arg_true(), rows["value"]
            cells = cells.clone() if cells.dtype.is_numeric() else cells.cast(pl.String)
            rows = rows.with_columns(cells.scatter(at, resolved(cells.gather(at), one, mapping)))
        events = rows.with_columns(
            code=coded("mimic", code) if plain_name(self.roles.code or "") == "itemid" else code,
            time=pl.when(code.is_in(outcomes)).then(AFTERWARDS).otherwise("time"),
        )
        events = events.with_columns(is_id=pl.lit(None, pl.Boolean))  # An admission may hold an id or an answer.
        if not rows["text"].count():
            yield events
        elif rows["value"].dtype.is_numeric():
            yield from number_or_text(events, "value", "text")
        else:
            yield events.with_columns(value=pl.coalesce(pl.lit(spelling.texts(rows["value"])), "text"))
        if not self.any_is_timed:
            yield rows.select("subject_id", "time", code=pl.lit(self.source.mapping.table.row_event)).unique()

    def _wide(self, rows: pl.DataFrame) -> Iterator[pl.DataFrame]:
        mapping, dictionary = self.source.mapping, self.source.mapping.dictionary
        keys = "subject_id", "time", "dropped"
        if self.roles.time or not self.any_is_timed:
            yield rows.select(*keys, code=pl.lit(mapping.table.row_event), value="example", is_id=True)
        # Columns of one kind go together, since a step for each of thousands would take minutes.
        kinds: dict[tuple[pl.DataType, bool, bool], list[tuple[str, str, str | None]]] = defaultdict(list)
        for cells in (cells for cells in rows if cells.name.startswith("cell ")):
            code, unit = self._code_and_unit(cells.name.removeprefix("cell "))
            if has_stand_ins(code, mapping):
                rows = rows.with_columns(resolved(cells, code, mapping))
            entry = dictionary.variables.get(dictionary.name_of(code))
            is_moment = bool(entry and entry.moment) and self._holds_times(cells)
            kinds[rows[cells.name].dtype, is_moment, self._is_outcome(code)].append((cells.name, code, unit))
        for (_, is_moment, is_outcome), columns in kinds.items():
            named = pl.DataFrame(columns, dict.fromkeys(("variable", "code", "unit"), pl.String), orient="row")
            for part in rows.iter_slices(_CELLS_PER_BATCH // len(columns)):
                filled = part.unpivot(named["variable"].to_list(), index=keys).drop_nulls("value")
                filled = filled.filter(spelling.texts(filled["value"]).is_not_null())
                filled = filled.join(named, on="variable", maintain_order="left").drop("variable")
                if is_moment:
                    yield filled.with_columns(time="value").drop("value")
                else:
                    filled = filled.with_columns(is_id=False)  # A column icu_admission without times holds answers.
                    yield filled.with_columns(time=AFTERWARDS) if is_outcome else filled

    def _holds_times(self, cells: pl.Series) -> bool:
        """A column `death` may hold dates, or only 0 and 1. With both, one row would decide how the rest are read."""
        text = spelling.texts(cells).drop_nulls()
        is_time = text.str.contains(r"\d{4}|\d[./-]\d+[./-]")
        if is_time.any() and not is_time.all():
            raise UserError(
                f"The column {cells.name.removeprefix('cell ')!r} holds both dates and other values, such as "
                f"{text.filter(is_time)[0]!r:.40} and {text.filter(~is_time)[0]!r:.40}. "
                "Leave cells without a date empty."
            )
        return bool(is_time.any())

    def _is_outcome(self, code: str) -> bool:
        """A stay's outcome is often repeated on each of its rows, long before it was known."""
        dictionary, named = self.source.mapping.dictionary, self.source.mapping.table.outcomes
        usual = ["death_in_hospital"] if self.any_is_timed and not self.roles.code else []
        return dictionary.key(code) in map(dictionary.key, [*named, *usual])

    def _code_and_unit(self, heading: str) -> tuple[str, str | None]:
        """As in `Glucose (mmol/L)`."""
        dictionary = self.source.mapping.dictionary
        match = re.fullmatch(r"(.+?)\s*[(\[](.+)[)\]]", unicodedata.normalize("NFKC", heading[:200]))
        if match and (
            dictionary.knows_unit(match[2]) or dictionary.variables.get(dictionary.name_of(match[1]), Entry()).unit
        ):
            return match[1], match[2]
        return heading, None


def _with_date(time: pl.Series, date: pl.Series) -> pl.Series:
    """Joins a time of day to its date. A full time needs none."""
    clock, day = pl.lit(spelling.texts(time)), pl.lit(spelling.texts(date)).str.replace(r"[ T]0?0:00[:0.]*$", "")
    return pl.select(
        pl.when(clock.str.contains(r"^\d\d?:"))
        .then(pl.concat_str(day, clock, separator=" ", ignore_nulls=True))
        .otherwise(clock.fill_null(day))
    )[:, 0]


def _refuse_total(cells: pl.Series) -> None:
    """Without ids, a total at the foot would pass for one more patient."""
    text = spelling.texts(cells)
    if text.tail(1).str.contains(TOTAL).any() and (text == text[-1]).sum() == 1:
        raise UserError(f"Its last row begins with {text[-1]!r}. Remove the row, or add a patient column.")


def _refuse_units(rows: pl.DataFrame, mapping: Mapping) -> None:
    """Without ids, a row of units under the header would pass for the first patient."""
    if len(rows) < 2:
        return
    first, second = ([str(cell or "").strip(" ()[]") for cell in rows.row(at)] for at in (0, 1))
    if any(cell[:1].isdigit() for cell in first):
        return
    only_dashes = set(first) <= {"", "-"}
    for cell, below in zip(first, second, strict=True):
        is_unit = mapping.dictionary.knows_unit(cell) and len(cell) > 1
        if (is_unit or (cell == "-" and only_dashes)) and re.fullmatch(r"[\d.,]+", below):
            raise UserError(
                f"Its first row seems to hold units, such as {cell!r}. "
                "Remove the row, and put each unit in its heading, as in Glucose (mmol/L)."
            )
