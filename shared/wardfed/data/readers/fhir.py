"""FHIR R4, as the NDJSON of a bulk export or as bundles.

References may point anywhere, so the files are read three times: all of them for patients, places, drugs and ids, then
those with encounters, and last those with what is too much to hold.
"""

import calendar
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import polars as pl

from wardfed.data import spelling
from wardfed.data.events import AFTERWARDS
from wardfed.data.findings import MARKED_WRONG, NO_VALUE, SUPERSEDED, UNKNOWN_PATIENT
from wardfed.data.readers import visits
from wardfed.data.readers.codings import Codings
from wardfed.data.readers.fhir_encounters import NO_ID, Encounters, Period, Visit
from wardfed.data.readers.fhir_export import Export
from wardfed.data.readers.fhir_facts import KINDS, Fact, Facts
from wardfed.data.readers.fhir_files import FhirFile, fhir_files
from wardfed.data.readers.fhir_versions import never_happened
from wardfed.data.readers.rows import REST_OF_DAY
from wardfed.data.source import Feed, Source
from wardfed.errors import UserError

_ROWS_PER_BATCH, _LETTERS_PER_BATCH = 100_000, 32 * 2**20
_OFFSET = r"(?i):\d\d(?:\.\d+)? ?(Z|[+-]\d\d(?::?\d\d)?)$"
_MONTH = re.compile(r"(\d{4})(?:-(0[1-9]|1[0-2]))?")


def read(source: Source, files: list[FhirFile] | None = None) -> Iterator[Feed]:
    export = Export(files or fhir_files(source.path), ["Encounter", "Specimen", *KINDS], source.findings)
    if not export.patients.ids:
        raise UserError(f"{source.path} holds no FHIR Patient resources in JSON or NDJSON. Export them with the rest.")
    records = _Records(source, export)
    yield Feed("Patient", records.people())
    yield Feed("Encounter", records.stays())
    yield from records.clinical_feeds()


class _Records:
    def __init__(self, source: Source, export: Export) -> None:
        self._source, self._export, self.patients = source, export, export.patients
        self._codings = Codings(source.mapping)
        self._encounters = Encounters(export, self._codings, source.findings)
        self._visits = self._encounters.visits
        self._offsets = pl.DataFrame(schema={"subject_id": pl.String, "offset": pl.Duration("us")})

    def _times(self, rows: pl.DataFrame, column: str) -> pl.Series:
        """On the patient's own clock, which is the one that dates without a time go by."""
        cells = rows[column]
        if not cells.count():
            return spelling.times(cells, self._source.mapping)
        offsets = rows.select("subject_id").join(self._offsets, on="subject_id", how="left", maintain_order="left")
        shift = pl.when(cells.str.contains(_OFFSET)).then("offset").fill_null(pl.duration())
        return spelling.times(cells, self._source.mapping) + offsets.select(shift).to_series()

    def _learn_clocks(self) -> None:
        """Of a patient's offsets the lowest counts, which is winter time. No day ends later by another."""
        starts = _frame(((patient, one.period.start) for (patient, _), one in self._visits.items()), "start")
        midnight = "2000-01-01T00:00:00"
        zoned = starts.select("subject_id", zone=midnight + pl.col("start").str.extract(_OFFSET)).drop_nulls()
        offsets = pl.lit(midnight).str.to_datetime() - spelling.times(zoned["zone"], self._source.mapping)
        self._offsets = zoned.with_columns(offset=offsets).group_by("subject_id").agg(pl.col("offset").min())

    def people(self) -> Iterator[pl.DataFrame]:
        self._learn_clocks()
        facts: list[Sequence[object]] = [
            (person, *fact[:3], fact.dropped) for person in self.patients.ids for fact in self._person(person)
        ]
        facts += [(None, "birth", None, None, NO_ID)] * self._export.catalogues["Patient"].without_id
        rows = _frame(facts, "code", "written", "value", "dropped")
        problem = pl.when(pl.col("code").is_in(["birth", "death"])).then(_time_problem("time", "written"))
        yield rows.with_columns(time=self._times(rows, "written")).with_columns(dropped=pl.coalesce("dropped", problem))

    def _person(self, person: str) -> Iterator[Fact]:
        birth, gender, death = (
            self.patients.element(person, name) for name in ("birthDate", "gender", "deceasedDateTime")
        )
        if birth and (month := _MONTH.fullmatch(birth)):  # The middle of what is not known.
            birth += "-15" if month[2] else "-07-01"
        yield Fact("birth", birth, None)
        yield Fact("gender", None, gender, dropped=None if gender else NO_VALUE)
        if death or self._died_undated(person):
            yield Fact("death", _last_day(death) or str(AFTERWARDS), None)
        for other in self.patients.other_ids(person):
            yield Fact("other_id", None, other)

    def _died_undated(self, person: str) -> bool:
        element = self.patients.element
        return (element(person, "deceasedBoolean") or "").lower() == "true" and not element(person, "deceasedDateTime")

    def stays(self) -> Iterator[pl.DataFrame]:
        yield _frame(((None, "visit", why) for why in self._encounters.dropped), "code", "dropped")
        known = [(patient, visit) for (patient, _), visit in self._visits.items()]
        every = self._periods((patient, visit, visit.period) for patient, visit in known)
        yield every.select("subject_id", "dropped", time="start", code=pl.lit("visit"), value="id")
        yield visits.icu_events(
            self._periods((patient, visit, one) for patient, visit in known for one in visit.icu_periods).with_columns(
                is_icu=True
            )
        )
        admitted = ((patient, visit, visit.period) for patient, visit in known if self._is_admission(patient, visit))
        undated = pl.Series([person for person in self.patients.ids if self._died_undated(person)], dtype=pl.String)
        is_last = pl.col("start") == pl.col("start").max().over("subject_id")
        yield visits.hospital_events(self._periods(admitted), is_last & pl.col("subject_id").is_in(undated.implode()))

    def _is_admission(self, patient: str, visit: Visit) -> bool:
        """Leaving one part of a stay is no discharge, even where the whole was not exported."""
        if not (visit.is_inpatient and visit.part_of):
            return visit.is_inpatient
        whole = self._encounters.find(patient, visit.part_of.resource["partOf"], visit.part_of)
        return whole is not None and not whole.is_inpatient

    def _periods(self, periods: Iterable[tuple[str, Visit, Period]]) -> pl.DataFrame:
        cells = ((patient, *period, visit.status, "yes" * visit.is_icu) for patient, visit, period in periods)
        rows = _frame(cells, "id", "from", "until", "ward", "status", "is_icu")
        return rows.with_columns(
            start=self._times(rows, "from"),
            end=self._times(rows, "until"),
            has_end=pl.col("until").is_not_null(),
            is_icu=pl.col("is_icu") == "yes",
        ).with_columns(dropped=_time_problem("start", "from"))

    def clinical_feeds(self) -> Iterator[Feed]:
        """By type of resource, since a bundle is too small to be a batch, and its name may be a patient's."""
        facts = Facts(self._source, self._export, self._codings, self._encounters)
        held: dict[str, list[tuple[object, ...]]] = defaultdict(list)
        count = letters = 0
        for entry, is_superseded in self._export.resources(KINDS):
            patient = self.patients.of(entry)
            if is_superseded or never_happened(entry.resource):
                wrong = SUPERSEDED if is_superseded else MARKED_WRONG
            else:
                wrong = "" if patient else UNKNOWN_PATIENT
            for code, time, value, unit, dropped, not_before, vocabulary in facts.readers[entry.kind](entry, patient):
                dropped = wrong or dropped or (NO_VALUE if value is None else None)
                if vocabulary and not dropped:
                    facts.vocabularies[code].counts[vocabulary] += 1
                cells = (None, value) if isinstance(value, float) else (value, None)
                held[entry.kind].append((patient, code, _last_day(time), _last_day(not_before), unit, dropped, *cells))
                count, letters = count + 1, letters + (len(value) if isinstance(value, str) else 0)
            if count >= _ROWS_PER_BATCH or letters >= _LETTERS_PER_BATCH:
                yield from (Feed(kind, self._batch(rows)) for kind, rows in held.items())
                held, count, letters = defaultdict(list), 0, 0
        yield from (Feed(kind, self._batch(rows)) for kind, rows in held.items())
        for vocabularies in facts.vocabularies.values():
            vocabularies.report(self._source.findings)

    def _batch(self, facts: list[tuple[object, ...]]) -> Iterator[pl.DataFrame]:
        schema = dict.fromkeys(["subject_id", "code", "written", "not_before", "unit", "dropped", "value"], pl.String)
        rows = pl.DataFrame(facts, {**schema, "typed_number": pl.Float64}, orient="row")
        time, not_before = (
            pl.lit(self._times(rows, column))
            + pl.when(~pl.col(column).str.contains(":", literal=True)).then(REST_OF_DAY).otherwise(pl.duration())
            for column in ("written", "not_before")
        )
        yield rows.with_columns(time=time).with_columns(
            time=pl.max_horizontal("time", not_before), dropped=pl.coalesce("dropped", _time_problem("time", "written"))
        )


def _frame(rows: Iterable[Sequence[object]], *columns: str) -> pl.DataFrame:
    return pl.DataFrame(list(rows), dict.fromkeys(["subject_id", *columns], pl.String), orient="row")


def _time_problem(time: str, as_written: str) -> pl.Expr:
    return visits.time_problem(pl.col(time), pl.col(as_written).is_not_null())


def _last_day(time: str | None) -> str | None:
    """Of a year or a month. Any other time stays as it is."""
    if time is None or len(time) > len("2000-01") or not (found := _MONTH.fullmatch(time)):
        return time
    year, month = int(found[1]), int(found[2] or 12)
    return f"{found[1]}-{month:02}-{calendar.monthrange(year, month)[1]}"
