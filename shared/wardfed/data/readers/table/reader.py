"""Plain tables. A long one has a row for each value; a wide one has a column for each variable."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath

import polars as pl

from wardfed.data import parsing
from wardfed.data.events import AFTERWARDS, NOMINAL_ADMISSION, ROW_DAYS
from wardfed.data.files.table_layout import TOTAL
from wardfed.data.files.table_parts import Concatenated, WithConstants
from wardfed.data.files.tables import Table, table_name
from wardfed.data.ingestion.findings import UNREADABLE_TIME
from wardfed.data.ingestion.source import Feed, Source, coded
from wardfed.data.mapping import Mapping
from wardfed.data.readers.rows import number_or_text
from wardfed.data.readers.table import redcap
from wardfed.data.readers.table.durations import holds_durations
from wardfed.data.readers.table.wide_cells import AT_ADMISSION, CELL, WideCells, holds_codes, read_times
from wardfed.data.rules.clock import BEGINNINGS, may_be_date, start_of_day
from wardfed.data.rules.follow_up_names import BASELINES, LAST_CONTACTS
from wardfed.data.rules.sentinels import has_sentinels, replace_sentinels
from wardfed.dictionary.lookup import built_in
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
_MOST_UNTIMED_ROWS = 2000
_BESIDE_CODES = re.compile(r"(row)?id|seq(uence)?(num|number|no)?|rank|position|.*(version|description|title|system)|")


@dataclass(frozen=True)
class _Roles:
    patient: str | None
    example: str | None
    time: str | None
    date: str | None
    code: str | None
    value: str | None
    unit: str | None
    time_is_event: bool = False  # As a baseline is, which a study may name.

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
        if isinstance(table, redcap.Export) and table.spreads_records and not (found["patient"] or found["example"]):
            found["example"] = table.record_column
        if not (found["time"] or found["code"]) and (baseline := _baseline(table, source.mapping)):
            return replace(cls(**found, time_is_event=True), time=baseline)
        return cls(**found, time_is_event=False)


def _baseline(table: Table, mapping: Mapping) -> str | None:
    """Returns the column from which follow-up counts, in a table whose headings show that it has later dates."""
    headings = {mapping.dictionary.key(one): one for one in table.headings if not mapping.ignores(one)}
    baselines = [headings[key] for key in map(plain_name, BASELINES) if key in headings]
    if not headings.keys().isdisjoint(map(plain_name, LAST_CONTACTS)):
        admission = None if "hospitaldischarge" in headings else headings.get("hospitaladmission")
        return next(iter(baselines), admission)
    marked = {plain_name(name) for name, entry in mapping.variables.items() if entry.moment}
    has_dates = plain_name(headings.get("death", "death")) != "death" or not marked.isdisjoint(headings)
    return baselines[0] if baselines and has_dates else None


def read(source: Source) -> Iterator[Feed]:
    """Yields a feed for each table under the source's path, after working out which columns hold ids and times."""
    files = source.files(lambda path: table_name(path) and not re.match(r"(?i)readme|licen[sc]e|~\$", path.name))
    layout = source.mapping.table
    opened = (redcap.as_redcap(source.table(file, layout.patient, layout.columns)) for file in files)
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
    tables = _with_durations(tables, source)
    any_is_timed = any(roles.time for roles in tables.values())
    source.statuses.deaths_are_recorded = any(
        roles.code or "death" in source.mapping.variables_in(table.headings) for table, roles in tables.items()
    )
    for table in tables:
        table.counted_in(source.findings.rows_read, table.name)
    if has_patients and not any_is_timed:
        tables = _with_parts_joined(tables, source)
    if not any_is_timed:
        source.findings.nominal_event = layout.row_event
    lists = [table for table, roles in tables.items() if has_patients and _lists_codes(table, roles, source.mapping)]
    ids = [pl.Series(dtype=pl.String)]
    for table, roles in tables.items():
        name = _file_name(table, source)
        prefix = f"{name}:" if len(tables) > 1 and not has_patients else ""
        is_list = table in lists and len(lists) < len(tables)
        yield Feed(table.name, _Reading(source, table, roles, any_is_timed, ids, name, prefix, is_list).batches())
    refuse_twin_ids(pl.concat(ids).drop_nulls().unique().sort(), source)


def _with_durations(tables: dict[Table, _Roles], source: Source) -> dict[Table, _Roles]:
    """Lets a study read a column `time` or `days` of numbers, as a table of survival times has.

    Every table must have it, or one table's values would hold at all times of another's.
    """
    if source.mapping.table.time or any(roles.code or not roles.time for roles in tables.values()):
        return tables
    if all(plain_name(roles.time or "") == "days" for roles in tables.values()):
        return {table: replace(roles, time_is_event=True) for table, roles in tables.items()}
    for table, roles in tables.items():
        if roles.time != "time" or not holds_durations(table, roles.time, beside_date=bool(roles.date)):
            return tables
    source.findings.remarks.append(
        "The column time holds plain numbers, and is read as a variable. If it says when each row applies, name it "
        "hours, minutes or days."
    )
    return {table: replace(roles, time=roles.date, date=None) for table, roles in tables.items()}


def _lists_codes(table: Table, roles: _Roles, mapping: Mapping) -> bool:
    """Says whether its rows are only a patient's codes, without a time or a stay, and so no examples."""
    others = [one for one in table.headings if plain_name(one) != plain_name(roles.patient or "")]
    others = [one for one in others if not _BESIDE_CODES.fullmatch(plain_name(one))]
    return bool(others) and not roles.time and all(holds_codes(one, mapping.dictionary) for one in others)


def _file_name(table: Table, source: Source) -> str:
    file = PurePath(table.name)
    return (file.relative_to(source.path) if source.path in file.parents else PurePath(file.name)).as_posix()


def _with_parts_joined(tables: dict[Table, _Roles], source: Source) -> dict[Table, _Roles]:
    """Concatenates wide tables of the same columns. Joined by patient, two rows of one patient would become one."""
    alike: dict[object, list[Table]] = defaultdict(list)
    for table, roles in tables.items():
        is_apart = roles.code or (isinstance(table, redcap.Export) and table.spreads_records)
        alike[table if is_apart else frozenset(map(plain_name, table.headings)) - {""}].append(table)
    column, joined = source.mapping.table.file_column, {}
    for first, *others in alike.values():
        parts = [first, *others]
        if column and others:
            parts = [_named(part, column, source) for part in parts]
        joined[Concatenated(parts) if others else first] = tables[first]
    return joined


def _named(part: Table, column: str, source: Source) -> Table:
    return WithConstants(part, {column: _file_name(part, source)}).counted_in(source.findings.rows_read, part.name)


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
    """Raises UserError if two ids could be one patient's, as 007 and 7 could. ε would not hold for that person."""
    plain = ids.to_frame("id").with_columns(plain=parsing.comparable_id(pl.col("id")))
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
    lists_codes: bool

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
            if roles.time_is_event:
                taken.remove(plain_name(roles.time or ""))
            if self.table.has("age"):  # A band beside it says less.
                taken.update(plain_name(one) for one in built_in().variables["age"].names if isinstance(one, str))
            cells = {CELL + heading: heading for heading in self.table.headings if plain_name(heading) not in taken}
        columns = {role: name for role, name in (keys | cells).items() if name}
        absent = {role: pl.lit(None, pl.String) for role in keys | cells if role not in columns}
        names, seen, timeless = list(dict.fromkeys(columns.values())), 0, 0
        if not names:
            raise UserError("It has no column with a name and plain values.")
        wide = WideCells(self.source, self.table.headings, roles.time, self.any_is_timed)
        for heading in () if roles.code else self.table.headings:
            self.source.findings.columns[heading] = wide.code_and_unit(heading)[0] if CELL + heading in cells else None
        for batch, repeats in self._batches_of(names):
            rows = pl.DataFrame({role: batch[name] for role, name in columns.items()}).with_columns(**absent)
            if repeats is not None:
                rows = rows.with_columns(batch[redcap.VISIT])
            if not (seen or roles.code) and parsing.identifiers(rows["subject_id"].head(1)).has_nulls():
                _refuse_units(batch.drop(redcap.VISIT, strict=False), self.source.mapping)
            if not keys["subject_id"]:
                _refuse_total(batch[:, 0])
                rows = rows.with_columns(subject_id=pl.int_range(seen + 1, seen + 1 + len(rows)))
            seen += len(rows)
            rows = self._timed(self._identified(rows))
            if keys["subject_id"]:
                self.ids.append(rows["subject_id"].unique())
                if self.id_prefix:  # An opt-out list has the id as the file does.
                    plain = pl.col("subject_id").str.strip_prefix(self.id_prefix)
                    yield self.ids[-1].to_frame().with_columns(code=pl.lit("other_id"), value=plain)
            timeless += rows["time"].null_count() - rows["dropped"].count() if roles.time else 0
            yield from self._long(rows) if roles.code else self._wide(rows, wide)
            if repeats is not None:
                yield from self._repeated(rows, repeats, wide)
            if (column := self.source.mapping.table.file_column) and not isinstance(self.table, Concatenated):
                yield rows.select("subject_id", "time", "dropped", code=pl.lit(column), value=pl.lit(self.file_name))
        if not seen:
            raise UserError("It has a header and no rows.")
        yield from wide.stay_outcomes()
        if timeless:
            self._remark(f"rows without a time ({timeless:,}) hold at all times. Fill in cells that were merged.")

    def _batches_of(self, names: Sequence[str]) -> Iterator[tuple[pl.DataFrame, pl.DataFrame | None]]:
        """Yields each batch of rows, and for a REDCap export the further values of its repeated forms."""
        table, roles = self.table, self.roles
        if isinstance(table, redcap.Export) and table.spreads_records and not roles.code:
            name_of = self.source.mapping.dictionary.name_of
            constants = [name for name in names if name == roles.patient or name_of(name) in ("gender", "birth")]
            record = next((name for name in names if plain_name(name) == plain_name(table.record_column)), None)
            yield redcap.join_forms(table.read(names), record or names[0], roles.time, constants)
        elif roles.time or roles.code:
            yield from ((batch, None) for batch in table.batches(names))
        else:  # Rows without a time are numbered within each patient, which takes the whole table.
            yield table.read(names), None

    def _repeated(self, rows: pl.DataFrame, repeats: pl.DataFrame, cells: WideCells) -> Iterator[pl.DataFrame]:
        """Yields the values of repeated forms.

        Of a measurement only the first counts, since a study could not tell the order of values at one time.
        """
        filled = [column.name for column in repeats if column.count() and CELL + column.name in rows]
        if measured := [heading for heading in filled if cells.is_measured(heading)]:
            self._remark(f"of a repeated form without a date, only the first {', '.join(measured):.200} was read.")
        if others := {heading: CELL + heading for heading in filled if heading not in measured}:
            times = rows.select(redcap.VISIT, "subject_id", "time", "dropped")
            yield from cells.events(repeats.select(redcap.VISIT, *others).rename(others).join(times, on=redcap.VISIT))

    def _remark(self, text: str) -> None:
        self.source.findings.remarks.append(f"{self.table.name}: {text}")

    def _identified(self, rows: pl.DataFrame) -> pl.DataFrame:
        ids = (parsing.identifiers(rows[role]) for role in ("subject_id", "example"))
        return rows.with_columns((self.id_prefix + one).alias(one.name) if self.id_prefix else one for one in ids)

    def _timed(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Adds `time`, and `dropped` where it is unreadable. A row of a timed table that has none is left timeless."""
        mapping, written = self.source.mapping, rows["time"]
        if self.roles.date and plain_name(self.roles.time or "") not in _SECONDS:
            written = _with_date(written, rows["date"])
        if self.roles.time:
            if seconds := _SECONDS.get(plain_name(self.roles.time)):
                offset = pl.lit(parsing.numbers(written, mapping) * seconds)
                time: pl.Expr = pl.when(offset.abs() < 1e10).then(
                    NOMINAL_ADMISSION + pl.duration(seconds=offset.clip(-1e10, 1e10))
                )
            else:
                time = pl.lit(read_times(self.source, self.roles.time, written, rows, is_long=bool(self.roles.code)))
                if self.roles.code:
                    time = (
                        pl.when(may_be_date(time), self._is_of_admission(rows)).then(start_of_day(time)).otherwise(time)
                    )
                elif mapping.table.row_event in BEGINNINGS or (
                    self.roles.time_is_event and mapping.dictionary.name_of(self.roles.time) in BEGINNINGS
                ):
                    time = start_of_day(time)  # The row's cells stay with its event.
            rows = rows.with_columns(time=time)
            is_unreadable = rows["time"].is_null() & parsing.texts(written).is_not_null()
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
        return rows.with_columns(time=NOMINAL_ADMISSION) if self.lists_codes else self._spaced(rows)

    def _is_of_admission(self, rows: pl.DataFrame) -> pl.Series:
        """Marks the values, such as age, that stay with an admission at midnight."""
        codes, name_of = rows["code"].cast(pl.String), self.source.mapping.dictionary.name_of
        return codes.is_in([code for code in codes.unique().drop_nulls() if name_of(code) in AT_ADMISSION])

    def _spaced(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Puts each of a patient's different rows at a time of its own."""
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
        return rows.with_columns(time=NOMINAL_ADMISSION + pl.duration(days=pl.col("number") * ROW_DAYS))

    def _keep_order(self, rows: pl.DataFrame) -> None:
        if not self.source.labelled:
            self.source.findings.rows.append(rows)

    def _long(self, rows: pl.DataFrame) -> Iterator[pl.DataFrame]:
        codes, mapping = parsing.texts(rows["code"]), self.source.mapping
        code, distinct = pl.lit(codes), codes.drop_nulls().unique()
        named = set(map(mapping.dictionary.key, mapping.table.outcomes))
        outcomes = [one for one in distinct if mapping.dictionary.key(one) in named]
        for one in (one for one in distinct if has_sentinels(one, mapping)):
            at, cells = (codes == one).arg_true(), rows["value"]
            cells = cells.clone() if cells.dtype.is_numeric() else cells.cast(pl.String)
            rows = rows.with_columns(cells.scatter(at, replace_sentinels(cells.gather(at), one, mapping)))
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
            yield events.with_columns(value=pl.coalesce(pl.lit(parsing.texts(rows["value"])), "text"))
        if not self.any_is_timed:
            yield rows.select("subject_id", "time", code=pl.lit(self.source.mapping.table.row_event)).unique()

    def _wide(self, rows: pl.DataFrame, cells: WideCells) -> Iterator[pl.DataFrame]:
        if self.roles.time or not (self.any_is_timed or self.lists_codes):
            event = pl.lit(self.source.mapping.table.row_event)
            yield rows.select("subject_id", "time", "dropped", code=event, value="example", is_id=True)
        yield from cells.events(rows)


def _with_date(time: pl.Series, date: pl.Series) -> pl.Series:
    """Joins a time of day to its date. A full time needs none."""
    clock, day = pl.lit(parsing.texts(time)), parsing.without_midnight(pl.lit(parsing.texts(date)))
    return pl.select(
        pl.when(clock.str.contains(r"^\d\d?:"))
        .then(pl.concat_str(day, clock, separator=" ", ignore_nulls=True))
        .otherwise(clock.fill_null(day))
    )[:, 0]


def _refuse_total(cells: pl.Series) -> None:
    """Stops at a total in the last row, which without ids would pass for one more patient."""
    text = parsing.texts(cells)
    if text.tail(1).str.contains(TOTAL).any() and (text == text[-1]).sum() == 1:
        raise UserError(f"Its last row begins with {text[-1]!r}. Remove the row, or add a patient column.")


def _refuse_units(rows: pl.DataFrame, mapping: Mapping) -> None:
    """Stops at a row of units under the header. It would pass for a patient, or be dropped with its units."""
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
