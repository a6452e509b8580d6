"""The OMOP Common Data Model 5.4, as files or in PostgreSQL."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import polars as pl

from wardfed.data import spelling
from wardfed.data.events import is_midnight
from wardfed.data.findings import NO_PATIENT, NO_TIME, UNKNOWN_PATIENT
from wardfed.data.formats import is_database
from wardfed.data.readers import visits
from wardfed.data.readers.codings import Codings
from wardfed.data.readers.omop_concepts import Concepts
from wardfed.data.readers.rows import end_of_day
from wardfed.data.source import Feed, Source, coded
from wardfed.data.tables import Table
from wardfed.errors import UserError

_REQUIRED = ["person", "visit_occurrence"]
_OPTIONAL = [
    *("concept", "care_site", "death", "visit_detail", "measurement", "observation"),
    *("condition_occurrence", "drug_exposure", "note"),
]
_GENDERS = {"8507": "male", "8532": "female"}
_DESTINATIONS = {"4216643": "died", "8536": "home"}
_INPATIENT = {"9201", "262", "8717"}  # Inpatient visit, the same by way of the emergency room, and inpatient hospital.
_INTENSIVE_CARE = {
    *("32037", "581379", "581382"),  # Visit concepts.
    *("4148981", "40481392", "4305366", "4160026", "4149943", "4138949", "4148496", "763903"),  # SNOMED's units.
}
# The columns whose concepts may be of any vocabulary.
_CONCEPT_COLUMNS = {
    "visit_occurrence": ["discharged_to_concept_id", "discharge_to_concept_id"],
    "care_site": ["place_of_service_concept_id"],
    "condition_occurrence": ["condition_concept_id", "condition_source_concept_id"],
    "drug_exposure": ["drug_concept_id"],
}
_ICD_CODE = r"^([A-Z]\d[\dA-Z]\.?[\dA-Z]{0,4}|\d{3}\.\d{1,2})$"
_MOST_TRUE_MIDNIGHTS = 0.15  # As a share of a table. Hourly charting gives 4%.
_TIME, _DROPPED, _VALUE = pl.col("time"), pl.col("dropped"), pl.col("value")


def read(source: Source) -> Iterator[Feed]:
    if is_database(source.location):
        from wardfed.data.database import database_tables  # The driver is slow to load, and few sites need it.

        with database_tables(source, _REQUIRED, _OPTIONAL) as tables:
            yield from _Records(source, tables).feeds()
    else:
        yield from _Records(source, source.tables(_REQUIRED, _OPTIONAL)).feeds()


class _Records:
    def __init__(self, source: Source, tables: dict[str, list[Table]]) -> None:
        self._source, self._tables, self._codings = source, tables, Codings(source.mapping)
        self._concepts = Concepts(tables.get("concept", []), self._used_concepts())
        # The earlier feeds fill these for the later ones.
        self._people = pl.Series(dtype=pl.String)
        self._with_clocks = pl.Series(dtype=pl.String)
        self._visit_ends = pl.DataFrame(
            schema={"subject_id": pl.String, "visit_occurrence_id": pl.String, "visit_end": pl.Datetime("us")}
        )

    def feeds(self) -> Iterator[Feed]:
        yield Feed("person", self._persons())
        yield Feed("death", self._deaths())
        yield Feed("visits", self._visits())
        yield Feed("measurement", self._results("measurement"))
        yield Feed("observation", self._results("observation"))
        yield Feed("condition_occurrence", self._diagnoses())
        yield Feed("drug_exposure", self._drugs())
        yield Feed("note", self._notes())

    def _used_concepts(self) -> set[str]:
        used: set[str] = set()
        for name, columns in _CONCEPT_COLUMNS.items():
            with suppress(UserError):  # The table's own feed reports it.
                for rows in self._batches(name, ["care_site_id" if name == "care_site" else "person_id"], columns):
                    used.update(*(rows[column].drop_nulls().unique() for column in columns))
        return used

    def _batches(self, name: str, required: Sequence[str], optional: Sequence[str]) -> Iterator[pl.DataFrame]:
        for table in self._tables.get(name, []):
            yield from map(_tidied, table.batches(required, optional))

    def _whole(self, name: str, required: Sequence[str], optional: Sequence[str]) -> pl.DataFrame:
        empty = pl.DataFrame(schema=dict.fromkeys((*required, *optional), pl.String))
        return pl.concat([empty, *self._batches(name, required, optional)], how="diagonal")

    def _dated(self, name: str, stem: str, required: Sequence[str], optional: Sequence[str]) -> Iterator[pl.DataFrame]:
        for rows in self._batches(name, ["person_id", f"{stem}_date", *required], [f"{stem}_datetime", *optional]):
            yield self._placed(rows, stem)

    def _placed(self, rows: pl.DataFrame, stem: str) -> pl.DataFrame:
        """With `subject_id`, `time`, `has_clock` and `dropped`."""
        written = self._written(rows, stem)
        patient = pl.col("person_id")
        return rows.with_columns(
            subject_id=patient, time=self._times(written), has_clock=_has_clock(written)
        ).with_columns(
            dropped=pl.when(patient.is_null())
            .then(pl.lit(NO_PATIENT))
            .when(~patient.is_in(self._people.implode()))
            .then(pl.lit(UNKNOWN_PATIENT))
            .otherwise(visits.time_problem(_TIME, pl.lit(written.is_not_null())))
        )

    def _written(self, rows: pl.DataFrame, stem: str) -> pl.Series:
        date = pl.col(f"{stem}_date")
        clock = pl.col(f"{stem}_time") if f"{stem}_time" in rows else pl.lit(None, pl.String)
        joined = pl.concat_str(date.str.replace(r"[ T]00:00.*", ""), clock.str.extract(r"^(\d\d?:.*)"), separator=" ")
        # A date that an export has written as a midnight still has no time of day.
        return rows.select(pl.coalesce(f"{stem}_datetime", joined, date.str.replace(r"[ T]0?0:00[:0.]*$", "")))[:, 0]

    def _times(self, written: pl.Series) -> pl.Series:
        return spelling.times(written, self._source.mapping)

    def _at_latest(self, time: pl.Expr, has_clock: pl.Expr) -> pl.Expr:
        """OMOP writes midnight for an unknown time. Only a patient whose visits have times can have a true one."""
        is_timed = has_clock & pl.col("subject_id").is_in(self._with_clocks.implode())
        return pl.when(is_timed).then(time).otherwise(end_of_day(time))

    def _persons(self) -> Iterator[pl.DataFrame]:
        optional = ["month_of_birth", "day_of_birth", "birth_datetime", "person_source_value", "gender_source_value"]
        rows = self._whole("person", ["person_id", "gender_concept_id", "year_of_birth"], optional)
        self._people = rows["person_id"].drop_nulls().unique()
        year, month, day = (pl.col(f"{part}_of_birth").str.strip_suffix(".0") for part in ("year", "month", "day"))
        middle = pl.when(month.is_null()).then(pl.lit("1")).otherwise(pl.lit("15"))  # Of what is not known.
        date = pl.concat_str(year, month.fill_null("7"), day.fill_null(middle), separator="-")
        gender = pl.col("gender_concept_id").replace_strict(_GENDERS, default=pl.col("gender_source_value"))
        rows = rows.with_columns(subject_id="person_id", time=pl.coalesce("birth_datetime", date))
        no_time = pl.when(_TIME.is_null()).then(pl.lit(NO_TIME))
        yield rows.select("subject_id", "time", code=pl.lit("birth"), dropped=no_time)
        for code, value in (("gender", gender), ("other_id", pl.col("person_source_value"))):
            yield rows.select("subject_id", code=pl.lit(code), value=value, dropped=visits.unless_valued(value))

    def _deaths(self) -> Iterator[pl.DataFrame]:
        for rows in self._dated("death", "death", [], []):
            yield rows.select("subject_id", "time", "dropped", code=pl.lit("death"))

    def _visits(self) -> Iterator[pl.DataFrame]:
        went_to = [
            f"{verb}_to_{kind}" for kind in ("concept_id", "source_value") for verb in ("discharged", "discharge")
        ]
        whole = self._periods("visit_occurrence", "visit", went_to)
        yield whole.select("subject_id", "time", "dropped", code=pl.lit("visit"), value="id")
        details = self._periods("visit_detail", "visit_detail", ["visit_occurrence_id"])
        is_timed = ~is_midnight(pl.col("start")) | ~is_midnight(pl.col("end"))
        self._with_clocks = pl.concat([rows.filter(is_timed)["subject_id"] for rows in (whole, details)]).unique()
        ended = self._at_latest(pl.col("end"), pl.col("end_has_clock"))
        self._visit_ends = whole.group_by("subject_id", visit_occurrence_id="id").agg(visit_end=ended.max())

        # Listed as unmapped, where a site can find its own concept for an ICU.
        yield details.filter(~pl.col("is_icu")).select(
            "subject_id", "time", "dropped", code=coded("omop", pl.col("concept").fill_null("0"))
        )
        details = details.filter("is_icu")
        has_details = pl.struct("subject_id", "id").is_in(
            details.select(pl.struct("subject_id", id="visit_occurrence_id"))[:, 0].implode()
        )
        yield visits.icu_events(pl.concat([details, whole.filter("is_icu", ~has_details)], how="diagonal"))

        whole = whole.with_columns(destination=pl.coalesce(went_to[:2]))
        named = pl.coalesce(
            pl.col("destination").replace_strict(_DESTINATIONS, default=None), self._concepts.name(whole["destination"])
        )
        is_inpatient = partial(self._says, "hospital_admission", _INPATIENT)
        whole = whole.with_columns(
            status=_each(whole, visits.discharge_status, named, *went_to[2:]),
            is_inpatient=_each(whole, is_inpatient, "concept", "word", kind=pl.Boolean),
        )
        stays = whole.filter(pl.col("is_inpatient") | pl.col("is_icu") | has_details)
        yield visits.hospital_events(stays, unsure=pl.lit("death" not in self._tables))

    def _periods(self, name: str, stem: str, optional: Sequence[str]) -> pl.DataFrame:
        start, end, concept, word = (f"{stem}_{part}" for part in ("start", "end", "concept_id", "source_value"))
        rows = self._whole(
            name,
            ["person_id", f"{name}_id", concept, f"{start}_date", f"{end}_date"],
            [f"{start}_datetime", f"{end}_datetime", word, "care_site_id", *optional],
        )
        rows = self._placed(rows, start).join(self._care_sites(), on="care_site_id", how="left")
        rows = rows.rename({f"{name}_id": "id", concept: "concept", word: "word"})
        ends, is_icu = self._written(rows, end), partial(self._says, "icu_admission", _INTENSIVE_CARE)
        wards = ["care_site_name", "care_site_source_value", "word", "place_name"]
        return rows.with_columns(
            start=_TIME,
            end=self._times(ends),
            has_end=ends.is_not_null(),
            end_has_clock=_has_clock(ends),
            is_icu=_each(rows, is_icu, "concept", "word", kind=pl.Boolean)
            | _each(rows, is_icu, "place", *wards[:2], kind=pl.Boolean),
            ward=_each(rows, lambda *names: self._codings.ward(names), *wards),
        )

    def _care_sites(self) -> pl.DataFrame:
        place = "place_of_service_concept_id"
        sites = self._whole("care_site", ["care_site_id"], ["care_site_name", "care_site_source_value", place])
        sites = sites.with_columns(place_name=self._concepts.name(sites[place])).rename({place: "place"})
        return sites.sort(pl.all()).unique("care_site_id", keep="first")

    def _says(self, variable: str, standard: set[str], concept: str | None, *words: str | None) -> bool:
        return concept in standard or self._codings.means(variable, concept and f"omop/{concept}", *words)

    def _results(self, name: str) -> Iterator[pl.DataFrame]:
        concept, source_concept, word = f"{name}_concept_id", f"{name}_source_concept_id", f"{name}_source_value"
        optional = [source_concept, word, f"{name}_time", "unit_concept_id", "unit_source_value"]
        optional += ["value_as_string", "value_as_concept_id", "value_source_value"]
        count, midnights, concepts = 0, 0, self._concepts.of_results()
        for rows in self._dated(name, name, [concept, "value_as_number"], optional):
            codes = [
                code
                for column in (concept, source_concept)
                for code in (
                    coded("omop", pl.col(column)),
                    coded("loinc", pl.lit(concepts.code(rows[column], "LOINC"))),
                )
            ]
            ucum = pl.lit(concepts.code(rows["unit_concept_id"]))
            # A unit that CONCEPT lacks must not pass for no unit, which would mean the usual one.
            units = [ucum, pl.col("unit_source_value"), coded("omop", pl.col("unit_concept_id"))]
            answer = concepts.name(rows["value_as_concept_id"])
            rows = rows.select(
                "subject_id",
                "dropped",
                time=self._at_latest(_TIME, pl.col("has_clock")),
                code=_each(rows, self._codings.code, *codes, word),
                unit=_each(rows, self._codings.unit, *units),
                value="value_as_number",
                words=pl.coalesce("value_as_string", answer, "value_source_value"),
            )
            count, midnights = count + len(rows), midnights + len(rows.filter(is_midnight(_TIME)))
            has_number = _VALUE.is_not_null()
            yield rows.filter(has_number).drop("words")
            yield rows.filter(~has_number).with_columns(value="words").drop("words")
        if midnights > _MOST_TRUE_MIDNIGHTS * count:
            self._source.findings.remarks.append(
                f"{midnights / count:.0%} of {name} is timed at midnight. Where that stands for an unknown time, "
                f"empty {name}_datetime: a result could enter a window that closed before it was taken."
            )

    def _diagnoses(self) -> Iterator[pl.DataFrame]:
        concept, source_concept = _CONCEPT_COLUMNS["condition_occurrence"]
        optional, word = (
            [source_concept, "condition_source_value", "visit_occurrence_id"],
            pl.col("condition_source_value"),
        )
        for batch in self._dated("condition_occurrence", "condition_start", [concept], optional):
            rows = batch.join(self._visit_ends, on=["subject_id", "visit_occurrence_id"], how="left")
            value = pl.coalesce(
                self._concepts.code(rows[source_concept], "ICD"),
                pl.when(pl.col(source_concept).is_null() & word.str.contains(_ICD_CODE)).then(word),
                self._concepts.code(rows[concept]),
                word,
            )
            # The start is the onset, or the admission for a code that was given only at discharge.
            known = pl.max_horizontal(end_of_day(_TIME), "visit_end")
            yield _texts(rows, "diagnosis", value, known)

    def _drugs(self) -> Iterator[pl.DataFrame]:
        for rows in self._dated("drug_exposure", "drug_exposure_start", ["drug_concept_id"], ["drug_source_value"]):
            name = pl.coalesce(self._concepts.name(rows["drug_concept_id"]), "drug_source_value")
            yield _texts(rows, "medication", name, end_of_day(_TIME))

    def _notes(self) -> Iterator[pl.DataFrame]:
        for rows in self._dated("note", "note", ["note_text"], []):
            yield _texts(rows, "note", pl.col("note_text"), end_of_day(_TIME))


def _tidied(rows: pl.DataFrame) -> pl.DataFrame:
    """Cells become text, but for a number that has its type. Concept 0 means that there is none."""

    def tidy(cells: pl.Series) -> pl.Series:
        if cells.null_count() == len(cells):
            return cells.cast(pl.String)
        if cells.name == "value_as_number" and cells.dtype.is_numeric():
            return cells
        if not cells.name.endswith("_id"):
            return spelling.texts(cells)
        ids = spelling.identifiers(cells)
        return ids.replace("0", None) if cells.name.endswith("concept_id") else ids

    return pl.DataFrame({cells.name: tidy(cells) for cells in rows})


def _each(
    rows: pl.DataFrame, choose: Callable[..., Any], *inputs: str | pl.Expr, kind: type[pl.DataType] = pl.String
) -> pl.Series:
    """`choose` of each row's inputs, called once for each distinct set of them."""
    keys = rows.select(**{f"input_{number}": one for number, one in enumerate(inputs)})
    distinct = keys.unique()
    chosen = distinct.with_columns(chosen=pl.Series([choose(*row) for row in distinct.iter_rows()], dtype=kind))
    return keys.join(chosen, on=keys.columns, how="left", nulls_equal=True, maintain_order="left")["chosen"]


def _has_clock(written: pl.Series) -> pl.Series:
    return written.str.contains(":", literal=True)


def _texts(rows: pl.DataFrame, code: str, value: pl.Expr, time: pl.Expr) -> pl.DataFrame:
    dropped = pl.coalesce(_DROPPED, visits.unless_valued(value))
    return rows.select("subject_id", code=pl.lit(code), time=time, value=value, dropped=dropped)
