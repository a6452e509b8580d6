"""FHIR R4, as the NDJSON of a bulk export or as bundles.

References may point anywhere, so the files are read three times: all of them for patients, places, drugs and ids, then
those with encounters, and last those with what is too much to hold.
"""

import calendar
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import polars as pl

from wardfed.data.events import AFTERWARDS
from wardfed.data.ingestion.findings import MARKED_WRONG, NO_VALUE, SUPERSEDED, UNKNOWN_PATIENT
from wardfed.data.ingestion.source import Feed, Source
from wardfed.data.readers import visits
from wardfed.data.readers.codings import Codings
from wardfed.data.readers.fhir.encounters import NO_ID, Encounters, Period, Visit
from wardfed.data.readers.fhir.export import Export
from wardfed.data.readers.fhir.facts import KINDS, Fact, Facts
from wardfed.data.readers.fhir.files import FhirFile, fhir_files
from wardfed.data.readers.fhir.versions import never_happened
from wardfed.data.rules.vague_dates import IN_THAT_MONTH, IN_THAT_YEAR
from wardfed.errors import UserError

_ROWS_PER_BATCH, _LETTERS_PER_BATCH = 100_000, 32 * 2**20
_MONTH = re.compile(r"(\d{4})(?:-(0[1-9]|1[0-2]))?")


def read(source: Source, files: list[FhirFile] | None = None) -> Iterator[Feed]:
    """Yields feeds of patients, stays and clinical resources, from `files` or else from the source's path."""
    export = Export(
        files or fhir_files(source.path, source.mapping.encoding), ["Encounter", "Specimen", *KINDS], source.findings
    )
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
        self._encounters = Encounters(source, export, self._codings)
        self._visits = self._encounters.visits

    def _times(self, rows: pl.DataFrame, column: str, codes: pl.Series | None = None) -> pl.Series:
        return self._source.clock.read(rows[column], rows["subject_id"], codes)

    def people(self) -> Iterator[pl.DataFrame]:
        in_hospital: dict[str, str] = {}  # When each patient was last there.
        for (patient, _), visit in self._visits.items():
            if visit.is_inpatient:
                in_hospital[patient] = max(in_hospital.get(patient, ""), visit.period.end or visit.period.start or "")
        facts: list[Sequence[object]] = [
            (person, *fact[:3], fact.dropped)
            for person in self.patients.ids
            for fact in self._person(person, in_hospital.get(person, ""))
        ]
        facts += [(None, "birth", None, None, NO_ID)] * self._export.catalogues["Patient"].without_id
        rows = _frame(facts, "code", "written", "value", "dropped")
        rows = rows.with_columns(time=self._times(rows, "written", rows["code"]))
        is_undated_death = (pl.col("code") == "death") & pl.col("time").is_null()
        yield rows.filter(is_undated_death).with_columns(time=AFTERWARDS)
        # An unreadable date of death is reported, though the death still counts.
        problem = pl.when(pl.col("code").is_in(["birth", "death"])).then(_time_problem("time", "written"))
        rows = rows.filter(~is_undated_death | pl.col("written").is_not_null())
        yield rows.with_columns(dropped=pl.coalesce("dropped", problem))

    def _person(self, person: str, last_in_hospital: str) -> Iterator[Fact]:
        element = partial(self.patients.element, person)
        birth, gender, death = map(element, ("birthDate", "gender", "deceasedDateTime"))
        if birth and (month := _MONTH.fullmatch(birth)):  # The middle of what is not known.
            birth += "-15" if month[2] else "-07-01"
        yield Fact("birth", birth, None)
        yield Fact("gender", None, gender, dropped=None if gender else NO_VALUE)
        if death or element("_deceasedDateTime") or (element("deceasedBoolean") or "").lower() == "true":
            if not (vague := _MONTH.fullmatch(death or "")):
                yield Fact("death", death, None)
            elif last_in_hospital >= vague[0]:  # Nothing tells whether the death came during that stay.
                yield Fact("death", None, None)
            else:
                yield Fact("death", _last_day(death), IN_THAT_MONTH if vague[2] else IN_THAT_YEAR)
        for other in self.patients.other_ids(person):
            yield Fact("other_id", None, other)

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
        element = self.patients.element
        # An extension in place of the value says that it is not known whether the patient is alive.
        unsure = [
            person
            for person in self.patients.ids
            if element(person, "_deceasedBoolean") and not element(person, "deceasedBoolean")
        ]
        yield visits.hospital_events(self._periods(admitted), pl.col("subject_id").is_in(unsure))

    def _is_admission(self, patient: str, visit: Visit) -> bool:
        """Says whether a visit is a whole stay in hospital.

        Leaving one part of a stay is no discharge, even where the whole is absent or of an unmapped class.
        """
        if not (visit.is_inpatient and visit.part_of):
            return visit.is_inpatient
        whole = self._encounters.find(patient, visit.part_of.resource["partOf"], visit.part_of)
        return whole is not None and whole.is_no_stay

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
        """Yields feeds by type of resource, since a bundle is too small for a batch, and may bear a patient's name."""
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
                times = (None, None) if dropped else (_last_day(time), _last_day(not_before))
                held[entry.kind].append((patient, code, *times, unit, dropped, *cells))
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
        time, not_before = (pl.lit(self._times(rows, column)) for column in ("written", "not_before"))
        yield rows.with_columns(time=time).with_columns(
            time=pl.max_horizontal("time", not_before), dropped=pl.coalesce("dropped", _time_problem("time", "written"))
        )


def _frame(rows: Iterable[Sequence[object]], *columns: str) -> pl.DataFrame:
    return pl.DataFrame(list(rows), dict.fromkeys(["subject_id", *columns], pl.String), orient="row")


def _time_problem(time: str, as_written: str) -> pl.Expr:
    return visits.time_problem(pl.col(time), pl.col(as_written).is_not_null())


def _last_day(time: str | None) -> str | None:
    """Turns a year or a month into its last day. Any other time stays as it is."""
    if time is None or len(time) > len("2000-01") or not (found := _MONTH.fullmatch(time)):
        return time
    year, month = int(found[1]), int(found[2] or 12)
    return f"{found[1]}-{month:02}-{calendar.monthrange(year, month)[1]}"
