"""The eICU Collaborative Research Database. Its times are minutes since a unit admission, and it has no dates.

A patient's hospital stays are laid out years apart, so the time between two of them means nothing.
The APACHE tables are left out: they sum up the first 24 hours, and have no time.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import polars as pl

from wardfed.data import parsing
from wardfed.data.events import ALIVE, DIED, NOMINAL_ADMISSION, UNKNOWN
from wardfed.data.files.tables import Table
from wardfed.data.ingestion.findings import MARKED_WRONG, NO_TIME, NOT_RUNNING, UNKNOWN_STAY, UNREADABLE_TIME
from wardfed.data.ingestion.source import Feed, Source, coded
from wardfed.data.mapping import Mapping
from wardfed.data.readers.rows import Batches, dropping, named, number_or_text
from wardfed.errors import UserError
from wardfed.naming import plain_name

FAR_FROM_STAY = "years away from its hospital stay"

_STAY, _HOSPITAL_STAY = "patientunitstayid", "patienthealthsystemstayid"
_OFFSETS = ("hospitaladmitoffset", "hospitaldischargeoffset", "unitdischargeoffset")
_DETAILS = (
    *("age", "gender", "unittype", "admissionheight", "admissionweight"),
    *("hospitaldischargeyear", "hospitaldischargestatus", "unitdischargestatus"),
)
_MINUTES_APART = 5 * 365 * 24 * 60
_OF_HOSPITAL_STAY = ["subject_id", _HOSPITAL_STAY]


def read(source: Source) -> Iterator[Feed]:
    """Yields a feed for `patient`, and one for each further eICU table that is there."""
    tables = source.tables(["patient"], list(_READERS))
    try:
        stays = _unit_stays(tables["patient"], source)
    except UserError as error:
        raise UserError(f"patient: {error}") from None
    source.findings.remarks.append("eICU has no dates, so the time between a patient's hospital stays is made up.")
    yield Feed("patient", _stay_events(stays))
    time_line = _TimeLine(stays.select(_STAY, "subject_id", "admitted", "unit_start"), source.mapping)
    for name, reader in _READERS.items():
        if name in tables:
            yield Feed(name, time_line.batches(tables[name], reader))
    for code in source.findings.unmapped:  # The last step of a code is the source's own name for it.
        source.findings.titles[code] = code.removesuffix("/Value").rpartition("/")[2]


def _unit_stays(tables: list[Table], source: Source) -> pl.DataFrame:
    """Reads the unit stays, with `admitted` and `unit_start` in minutes on a time line that is the patient's own."""
    ids = ["uniquepid", _HOSPITAL_STAY, _STAY]
    rows = pl.concat(
        rows.select(
            *(parsing.identifiers(rows[column]) for column in ids),
            *(parsing.numbers(rows[column], source.mapping) for column in _OFFSETS),
            *(parsing.texts(rows[column]) for column in _DETAILS),
        )
        for rows in (table.read([*ids, *_OFFSETS], _DETAILS) for table in tables)
    ).unique()
    if len(twice := rows.filter(pl.col(_STAY).is_duplicated() & pl.col(_STAY).is_not_null())):
        raise UserError(f"It has two different rows for the unit stay {twice[_STAY][0]}. Remove one.")
    rows = rows.rename({"uniquepid": "subject_id"}).with_columns(
        *(source.statuses.of(rows[f"{place}dischargestatus"]) for place in ("hospital", "unit")),
        # Without an id for its hospital stay, a unit stay has one of its own.
        pl.coalesce(_HOSPITAL_STAY, "unit " + pl.col(_STAY)),
    )
    status, died = pl.col("hospitaldischargestatus"), pl.col("status") == DIED
    hospital_stays = rows.group_by(_OF_HOSPITAL_STAY).agg(
        status=pl.when((status == DIED).any())
        .then(pl.lit(DIED))
        .when((status == ALIVE).any())
        .then(pl.lit(ALIVE))
        .otherwise(status.min().fill_null(UNKNOWN)),
        year=pl.col("hospitaldischargeyear").cast(pl.Float64, strict=False).max(),
        oldest=pl.col("age").str.replace(r"> ?89", "90").cast(pl.Float64, strict=False).max(),
    )
    # Within a year and an age the order is not recorded, and the id settles it.
    order = [died, "year", "oldest", pl.col(_HOSPITAL_STAY).str.len_bytes(), _HOSPITAL_STAY]
    hospital_stays = hospital_stays.sort(order).with_columns(
        admitted=pl.int_range(pl.len()).over("subject_id") * _MINUTES_APART
    )
    return rows.join(hospital_stays, on=_OF_HOSPITAL_STAY, nulls_equal=True).with_columns(
        unit_start=pl.col("admitted") - pl.col("hospitaladmitoffset")
    )


def _stay_events(stays: pl.DataFrame) -> Batches:
    start = pl.col("unit_start")
    unit_end = start + pl.col("unitdischargeoffset")
    yield _at(stays.with_columns(code=pl.lit("icu_admission"), value=_STAY), start)
    yield _at(stays.with_columns(code=pl.lit("icu_discharge")), unit_end)
    for code, column in (("age", "age"), ("icu_type", "unittype")):
        yield _at(named(stays, code, column), start)
    for column in ("admissionheight", "admissionweight"):
        yield _at(stays.with_columns(code=pl.lit(f"eicu/patient/{column}"), value=column), start)
    yield named(stays.select("subject_id", "gender").unique(), "gender", "gender")

    last_unit_end = unit_end.max()
    died_in_unit = ((pl.col("unitdischargestatus") == DIED) & (unit_end == last_unit_end)).any()
    whole = stays.group_by(_OF_HOSPITAL_STAY).agg(
        pl.col("admitted", "status").first(),
        first_unit=start.min(),
        end=(start + pl.col("hospitaldischargeoffset")).max(),
        unit_death=pl.when(died_in_unit).then(last_unit_end),
    )
    # A few admissions were entered after the patient had reached the unit.
    arrival = pl.min_horizontal("admitted", "first_unit")
    yield _at(whole.with_columns(code=pl.lit("hospital_admission"), value=_HOSPITAL_STAY), arrival)
    yield _at(whole.with_columns(code=pl.lit("hospital_discharge"), value="status"), pl.col("end"))
    fatal = whole.filter(pl.col("status") == DIED).with_columns(code=pl.lit("death"))
    yield _at(fatal, pl.min_horizontal("end", "unit_death"))


def _at(rows: pl.DataFrame, minute: pl.Expr) -> pl.DataFrame:
    """Times rows at that minute, and drops those far from their stay.

    Some offsets are wrong by decades, and would fall into another of the patient's stays.
    """
    is_near = (minute - pl.col("admitted")).abs() < _MINUTES_APART / 2
    rows = dropping(dropping(rows, minute.is_null(), UNREADABLE_TIME), ~is_near, FAR_FROM_STAY)
    time = NOMINAL_ADMISSION + pl.duration(seconds=pl.when(is_near).then(minute * 60).cast(pl.Int64))
    return rows.select("subject_id", "code", "dropped", pl.col("^(value|otherwise|unit)$"), time=time)


_Reader = Callable[["_TimeLine", Table], Batches]


@dataclass(frozen=True, repr=False)
class _TimeLine:
    stays: pl.DataFrame
    mapping: Mapping

    def batches(self, tables: list[Table], reader: _Reader) -> Batches:
        for table in tables:
            for rows in reader(self, table):
                yield _at(rows, pl.col("minute"))

    def rows(
        self, table: Table, offset: str, columns: Sequence[str], optional: Sequence[str] = (), entered: str = ""
    ) -> Batches:
        """Yields a table's rows with their patient and `minute`.

        What was `entered` after its offset counts from then.
        """
        for rows in table.batches([_STAY, offset, *columns], [*optional, *filter(None, [entered])]):
            minutes = parsing.numbers(rows[offset], self.mapping)
            if entered:
                entry = parsing.numbers(rows[entered], self.mapping)
                minutes = entry.zip_with((entry > minutes).fill_null(False), minutes)
            rows = rows.with_columns(parsing.identifiers(rows[_STAY]), minute=minutes)
            rows = rows.join(self.stays, on=_STAY, how="left").with_columns(pl.col("minute") + pl.col("unit_start"))
            rows = dropping(rows, pl.col("unit_start").is_null(), UNKNOWN_STAY)
            yield dropping(rows, pl.col(offset).is_null(), NO_TIME)


def _code(table: str, *parts: pl.Expr) -> pl.Expr:
    return coded("eicu", pl.concat_str(pl.lit(table), *parts, separator="/", ignore_nulls=True))


def _text(column: str) -> pl.Expr:
    return pl.col(column).cast(pl.String).str.strip_chars()


def _vitals(time_line: _TimeLine, table: Table, name: str) -> Batches:
    offset = "observationoffset"
    columns = [column for column in map(plain_name, table.headings) if column not in (_STAY, offset, "")]
    columns = [column for column in columns if column != plain_name(f"{name}id")]
    for rows in time_line.rows(table, offset, columns):
        for column in columns:
            cells = rows.select("subject_id", "admitted", "minute", "dropped", value=column).drop_nulls("value")
            yield cells.with_columns(code=_code(name, pl.lit(column)))


def _lab(time_line: _TimeLine, table: Table) -> Batches:
    text, unit = "labresulttext", "labmeasurenamesystem"
    for rows in time_line.rows(table, "labresultoffset", ["labname", "labresult"], [text, unit]):
        yield from number_or_text(rows.with_columns(code=_code("lab", _text("labname")), unit=unit), "labresult", text)


def _charted(time_line: _TimeLine, table: Table, name: str, offset: str, labels: list[str], value: str) -> Batches:
    for rows in time_line.rows(table, offset, [*labels, value]):
        yield rows.with_columns(code=_code(name, *map(_text, labels)), value=_text(value).str.strip_suffix("%"))


def _intake_output(time_line: _TimeLine, table: Table) -> Batches:
    """Reads only the single cells. The columns of totals repeat in every row, and hold more than urine."""
    # Some hospitals put the catheter's make and size into the label.
    label = _text("celllabel").str.replace(r"^(Urinary Catheter Output|.*Urethral Catheter)[: ].*", "${1}")
    side = pl.when(_text("cellpath").str.contains("|Intake", literal=True)).then(pl.lit("Intake"))
    for rows in time_line.rows(table, "intakeoutputoffset", ["cellpath", "celllabel", "cellvaluenumeric"]):
        yield rows.with_columns(code=_code("intakeOutput", side, label), value="cellvaluenumeric")


def _physical_exam(time_line: _TimeLine, table: Table) -> Batches:
    """The code is the last two steps of the path. A coma score is itself the last step, as in `GCS/Eyes Score/4`."""
    steps = _text("physicalexampath").str.replace(r"/\d+$", "").str.split("/").list.tail(2).list.join("/")
    for rows in time_line.rows(table, "physicalexamoffset", ["physicalexampath", "physicalexamtext"]):
        yield rows.with_columns(code=_code("physicalExam", steps), value="physicalexamtext")


def _diagnoses(time_line: _TimeLine, table: Table) -> Batches:
    """One cell lists the ICD-9 and ICD-10 codes of a diagnosis. The offset is that of its entry."""
    for rows in time_line.rows(table, "diagnosisoffset", ["icd9code"]):
        yield named(rows.with_columns(_text("icd9code").str.split(",")).explode("icd9code"), "diagnosis", "icd9code")


def _medications(time_line: _TimeLine, table: Table) -> Batches:
    cancelled = "drugordercancelled"
    for rows in time_line.rows(table, "drugstartoffset", ["drugname"], [cancelled], entered="drugorderoffset"):
        rows = dropping(rows, _text(cancelled).str.to_lowercase() == "yes", MARKED_WRONG)
        yield named(rows, "medication", "drugname")


def _infusions(time_line: _TimeLine, table: Table) -> Batches:
    """Every row is a medication. It is also a running infusion, unless its rate is 0 or a word such as `OFF`."""
    without_unit, rates = _text("drugname").str.replace(r"\s*\([^()]*\)$", ""), ["drugrate", "infusionrate"]
    for rows in time_line.rows(table, "infusionoffset", ["drugname"], rates):
        rows = rows.with_columns(without_unit)
        yield named(rows, "medication", "drugname")
        has_rate = pl.any_horizontal(pl.lit(parsing.numbers(rows[rate], time_line.mapping) > 0) for rate in rates)
        is_unsaid = pl.all_horizontal(pl.lit(parsing.texts(rows[rate]).is_null()) for rate in rates)
        yield named(dropping(rows, ~(has_rate.fill_null(False) | is_unsaid), NOT_RUNNING), "infused_drug", "drugname")


def _notes(time_line: _TimeLine, table: Table) -> Batches:
    for rows in time_line.rows(table, "noteoffset", ["notetext"], entered="noteenteredoffset"):
        yield named(rows, "note", "notetext")


_READERS: dict[str, _Reader] = {
    "vitalPeriodic": partial(_vitals, name="vitalPeriodic"),
    "vitalAperiodic": partial(_vitals, name="vitalAperiodic"),
    "lab": _lab,
    "nurseCharting": partial(
        _charted,
        name="nurseCharting",
        offset="nursingchartoffset",
        labels=["nursingchartcelltypevallabel", "nursingchartcelltypevalname"],
        value="nursingchartvalue",
    ),
    "respiratoryCharting": partial(
        _charted,
        name="respiratoryCharting",
        offset="respchartoffset",
        labels=["respchartvaluelabel"],
        value="respchartvalue",
    ),
    "intakeOutput": _intake_output,
    "physicalExam": _physical_exam,
    "diagnosis": _diagnoses,
    "medication": _medications,
    "infusionDrug": _infusions,
    "note": _notes,
}
