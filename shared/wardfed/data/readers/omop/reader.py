"""The OMOP Common Data Model 5.4, as files or in PostgreSQL."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial

import polars as pl

from wardfed.data import parsing
from wardfed.data.files.tables import Table
from wardfed.data.formats import is_database
from wardfed.data.ingestion.findings import NO_PATIENT, NO_TIME, UNKNOWN_PATIENT
from wardfed.data.ingestion.source import Feed, Source, coded
from wardfed.data.readers import visits
from wardfed.data.readers.codings import COUNTED_AS, NAME, Codings, Vocabularies
from wardfed.data.readers.omop.concepts import Concepts
from wardfed.data.rules.clock import is_date, may_be_date
from wardfed.errors import UserError

_REQUIRED = ["person", "visit_occurrence"]
_OPTIONAL = [
    *("concept", "care_site", "death", "visit_detail", "measurement", "observation"),
    *("condition_occurrence", "drug_exposure", "note", "observation_period"),
]
_GENDERS = {"8507": "male", "8532": "female"}
_STILL_PATIENT = "32220"  # As a visit's type, or as where the patient went. The visit's end is then that of the export.
_INPATIENT = {"9201", "262", "8717"}  # Inpatient visit, the same by way of the emergency room, and inpatient hospital.
_INTENSIVE_CARE = {
    *("32037", "581379", "581382"),  # Visit concepts.
    # SNOMED's units. 4160026 is not among them, since OHDSI's conversion of MIMIC gives it to general wards.
    *("4148981", "40481392", "4305366", "4149943", "4138949", "4148496", "763903"),
}
_NO_STAYS = ["9202", "9203", "581476", "581477", "5083"]  # Outpatient, emergency room, home, office and telehealth.
# The columns whose concepts may be of any vocabulary.
_CONCEPT_COLUMNS = {
    "visit_occurrence": ["discharged_to_concept_id", "discharge_to_concept_id", "visit_concept_id"],
    "visit_detail": ["visit_detail_concept_id"],
    "care_site": ["place_of_service_concept_id"],
    "condition_occurrence": ["condition_concept_id", "condition_source_concept_id"],
    "drug_exposure": ["drug_concept_id", "drug_source_concept_id"],
}
_ICD10_CODE, _ICD9_CODE = r"^[A-Z]\d[\dA-Z]\.?[\dA-Z]{0,4}$", r"^\d{3}\.\d{1,2}$"
_MOST_TRUE_MIDNIGHTS = 0.15  # As a share of a table. Hourly charting gives 4%.
_TIME, _DROPPED, _VALUE = pl.col("time"), pl.col("dropped"), pl.col("value")
_VISIT_CODE = coded("omop", pl.col("concept").fill_null("0"))


def read(source: Source) -> Iterator[Feed]:
    """Yields a feed for each kind of OMOP record, from files or from a database."""
    if is_database(source.location):
        from wardfed.data.readers.omop.database import (
            database_tables,  # The driver is slow to load, and few sites need it.
        )

        with database_tables(source, _REQUIRED, _OPTIONAL) as tables:
            yield from _Records(source, tables).feeds()
    else:
        yield from _Records(source, source.tables(_REQUIRED, _OPTIONAL)).feeds()


class _Records:
    def __init__(self, source: Source, tables: dict[str, list[Table]]) -> None:
        self._source, self._tables, self._codings = source, tables, Codings(source.mapping)
        self._concepts = Concepts(tables.get("concept", []), self._used_concepts())
        source.statuses.deaths_are_recorded = "death" in tables
        # The earlier feeds fill these for the later ones.
        self._people = pl.Series(dtype=pl.String)
        self._titles: dict[str, str] = {}
        self._visit_ends = pl.DataFrame(
            schema={"subject_id": pl.String, "visit_occurrence_id": pl.String, "visit_end": pl.Datetime("us")}
        )

    def feeds(self) -> Iterator[Feed]:
        yield Feed("person", self._persons())
        yield Feed("death", self._deaths())
        yield Feed("observation_period", self._follow_up())
        yield Feed("visits", self._visits())
        yield Feed("measurement", self._results("measurement"))
        yield Feed("observation", self._results("observation"))
        yield Feed("condition_occurrence", self._diagnoses())
        yield Feed("drug_exposure", self._drugs())
        yield Feed("note", self._notes())
        findings = self._source.findings
        findings.titles |= {code: title for code, title in self._titles.items() if code in findings.unmapped}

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

    def _dated(
        self, name: str, stem: str, required: Sequence[str], optional: Sequence[str], *, by_day: bool = True
    ) -> Iterator[pl.DataFrame]:
        for rows in self._batches(name, ["person_id", f"{stem}_date", *required], [f"{stem}_datetime", *optional]):
            yield self._placed(rows, stem, by_day=by_day)

    def _placed(self, rows: pl.DataFrame, stem: str, *, by_day: bool = False) -> pl.DataFrame:
        """Adds `subject_id`, `time` and `dropped`."""
        written = self._written(rows, stem)
        patient = pl.col("person_id")
        return rows.with_columns(subject_id=patient, time=self._times(rows, written, by_day=by_day)).with_columns(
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
        return rows.select(pl.coalesce(f"{stem}_datetime", joined, parsing.without_midnight(date)))[:, 0]

    def _times(self, rows: pl.DataFrame, written: pl.Series, *, by_day: bool = False) -> pl.Series:
        """Reads times.

        OMOP writes midnight for an unknown time. In what is mostly recorded `by_day`, it can be little else.
        """
        clock = self._source.clock
        return clock.read(written, rows["person_id"], midnight_is_date=by_day, midnight_may_be_date=not by_day)

    def _note_titles(self, rows: pl.DataFrame, code: pl.Expr, title: pl.Expr) -> None:
        titles = rows.select(code=code, title=title).drop_nulls().group_by("code").min()
        self._titles = dict(titles.iter_rows()) | self._titles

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

    def _follow_up(self) -> Iterator[pl.DataFrame]:
        """Yields the end of each patient's latest period of observation."""
        stem = "observation_period_end"
        try:
            rows = self._whole("observation_period", ["person_id", f"{stem}_date"], [f"{stem}_datetime"])
        except UserError as error:  # Most studies do without it, and a database's role may not be allowed to read it.
            self._source.findings.remarks.append(f"Follow-up does not use observation_period: {error}")
            return
        if len(rows := rows.drop_nulls(f"{stem}_date")):
            rows = self._placed(rows, stem, by_day=True)
            rows = rows.filter(_DROPPED.is_not_null() | _TIME.eq(_TIME.max().over("subject_id")))
            yield rows.select("subject_id", "time", "dropped", code=pl.lit("followed_until"))

    def _visits(self) -> Iterator[pl.DataFrame]:
        went_to = [
            f"{verb}_to_{kind}" for kind in ("concept_id", "source_value") for verb in ("discharged", "discharge")
        ]
        whole = self._periods("visit_occurrence", "visit", went_to)
        yield whole.select("subject_id", "time", "dropped", code=pl.lit("visit"), value="id")
        details = self._periods("visit_detail", "visit_detail", ["visit_occurrence_id"])
        self._visit_ends = whole.group_by("subject_id", visit_occurrence_id="id").agg(visit_end=pl.col("end").max())

        # Listed as unmapped, where a site can find its own concept for an ICU.
        yield details.filter(~pl.col("is_icu")).select("subject_id", "time", "dropped", code=_VISIT_CODE)
        details = details.filter("is_icu")
        has_details = pl.struct("subject_id", "id").is_in(
            details.select(pl.struct("subject_id", id="visit_occurrence_id"))[:, 0].implode()
        )
        icu_periods = pl.concat([details, whole.filter("is_icu", ~has_details)], how="diagonal")
        self._count("icu_admission", icu_periods["icu_by"])
        yield visits.icu_events(icu_periods.with_columns(has_end=pl.col("has_end") & ~pl.col("goes_on")))

        destination = whole.select(pl.coalesce(pl.when("goes_on").then(pl.lit(_STILL_PATIENT)), *went_to[:2]))[:, 0]
        code, name = coded("omop", pl.lit(destination)), self._concepts.name(destination)
        whole = whole.with_columns(
            status=_each(whole, self._source.statuses.read, code, name, *went_to[2:]),
            inpatient_by=_each(whole, partial(self._sign, "hospital_admission", _INPATIENT), "concept", "word"),
        ).with_columns(is_stay=pl.col("inpatient_by").is_not_null() | pl.col("is_icu") | has_details)
        self._count("hospital_admission", whole["inpatient_by"])
        others = whole.filter(~pl.col("is_stay"), ~pl.col("concept").is_in(_NO_STAYS).fill_null(False))
        self._source.findings.unmapped.update(dict(others.group_by(_VISIT_CODE.alias("code")).len().iter_rows()))
        yield visits.hospital_events(whole.filter("is_stay"))

    def _periods(self, name: str, stem: str, optional: Sequence[str]) -> pl.DataFrame:
        parts = ("start", "end", "concept_id", "source_value", "type_concept_id")
        start, end, concept, word, kind = (f"{stem}_{part}" for part in parts)
        rows = self._whole(
            name,
            ["person_id", f"{name}_id", concept, f"{start}_date", f"{end}_date"],
            [f"{start}_datetime", f"{end}_datetime", word, kind, "care_site_id", *optional],
        )
        rows = self._placed(rows, start).join(self._care_sites(), on="care_site_id", how="left")
        rows = rows.rename({f"{name}_id": "id", concept: "concept", word: "word"})
        ends, icu_sign = self._written(rows, end), partial(self._sign, "icu_admission", _INTENSIVE_CARE)
        wards = ["care_site_name", "care_site_source_value", "word", "place_name"]
        title = pl.coalesce(self._concepts.name(rows["concept"]), "word", "care_site_name")
        self._note_titles(rows, coded("omop", pl.col("concept")), title)
        self._note_titles(rows, coded("omop", pl.col("place")), pl.col("place_name"))
        return rows.with_columns(
            start=_TIME,
            end=self._times(rows, ends),
            has_end=ends.is_not_null(),
            goes_on=pl.col(kind).eq_missing(_STILL_PATIENT),
            icu_by=_each(rows, icu_sign, "concept", "word").fill_null(_each(rows, icu_sign, "place", *wards[:2])),
            ward=_each(rows, lambda *names: self._codings.ward(names), *wards),
        ).with_columns(is_icu=pl.col("icu_by").is_not_null())

    def _care_sites(self) -> pl.DataFrame:
        place = "place_of_service_concept_id"
        sites = self._whole("care_site", ["care_site_id"], ["care_site_name", "care_site_source_value", place])
        sites = sites.with_columns(place_name=self._concepts.name(sites[place])).rename({place: "place"})
        return sites.sort(pl.all()).unique("care_site_id", keep="first")

    def _sign(self, variable: str, standard: set[str], concept: str | None, *words: str | None) -> str | None:
        """Returns the concept or word by which a visit counts as that kind of stay, as `ignore` would list it."""
        code = concept and f"omop/{concept}"
        if concept in standard and not self._codings.ignores(code):
            return code
        return next((one for one in (code, *words) if self._codings.means(variable, one)), None)

    def _count(self, variable: str, signs: pl.Series) -> None:
        for sign, count in signs.drop_nulls().value_counts().iter_rows():
            title = self._titles.get(sign)
            self._source.findings.counted[COUNTED_AS[variable]][f"{sign} ({title})" if title else sign] += count

    def _results(self, name: str) -> Iterator[pl.DataFrame]:
        concept, source_concept, word = f"{name}_concept_id", f"{name}_source_concept_id", f"{name}_source_value"
        optional = [source_concept, word, f"{name}_time", "unit_concept_id", "unit_source_value"]
        optional += ["value_as_string", "value_as_concept_id", "value_source_value"]
        concepts, clocks = self._concepts.of_results(), []
        for rows in self._dated(name, name, [concept, "value_as_number"], optional, by_day=False):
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
            answer, as_written = concepts.name(rows["value_as_concept_id"]), pl.col("value_source_value")
            title = pl.coalesce(concepts.name(rows[concept]), concepts.name(rows[source_concept]), word)
            rows = rows.with_columns(code=_each(rows, self._codings.code, *codes, word))
            self._note_titles(rows, pl.col("code"), title)
            rows = rows.select(
                "subject_id",
                "dropped",
                "time",
                "code",
                unit=_each(rows, self._codings.unit, *units),
                value="value_as_number",
                # A bound says more than a concept such as "below the limit of detection".
                words=pl.coalesce(
                    pl.when(parsing.is_censored(as_written)).then(as_written), "value_as_string", answer, as_written
                ),
            )
            is_timed = ~may_be_date(_TIME) & ~is_date(_TIME)
            clocks.append(rows.group_by("subject_id").agg(pl.len(), may_be_date(_TIME).sum(), timed=is_timed.any()))
            has_number = _VALUE.is_not_null()
            yield rows.filter(has_number).drop("words")
            yield rows.filter(~has_number).with_columns(value="words").drop("words")
        if clocks:
            self._remark_on_midnights(name, pl.concat(clocks))

    def _remark_on_midnights(self, name: str, clocks: pl.DataFrame) -> None:
        """Remarks on many midnights among true times, where each is taken for a true time too."""
        midnights = int(clocks.filter(pl.col("timed").any().over("subject_id"))["time"].sum())
        if midnights > _MOST_TRUE_MIDNIGHTS * (count := int(clocks["len"].sum())):
            self._source.findings.remarks.append(
                f"{midnights / count:.0%} of {name} is timed at midnight. Where that stands for an unknown "
                f"time, empty {name}_datetime: a result could enter a window that closed before it was taken."
            )

    def _diagnoses(self) -> Iterator[pl.DataFrame]:
        concept, source_concept = _CONCEPT_COLUMNS["condition_occurrence"]
        optional = [source_concept, "condition_source_value", "visit_occurrence_id"]
        word, vocabularies = pl.col("condition_source_value"), Vocabularies(self._source.mapping, "diagnosis")
        looks_like = (
            pl.when(pl.col(source_concept).is_null() & word.str.contains(_ICD10_CODE))
            .then(pl.lit("icd10"))
            .when(pl.col(source_concept).is_null() & word.str.contains(_ICD9_CODE))
            .then(pl.lit("icd9"))
            .otherwise(pl.lit(NAME))
        )
        for batch in self._dated("condition_occurrence", "condition_start", [concept], optional):
            rows = batch.join(self._visit_ends, on=["subject_id", "visit_occurrence_id"], how="left")
            codings = [*self._concepts.coding(rows[source_concept]), *self._concepts.coding(rows[concept])]
            # The start is the onset, or the admission for a code that was given only at discharge.
            known = pl.max_horizontal(_TIME, "visit_end")
            yield _texts(rows, "diagnosis", _best(rows, vocabularies, *codings, looks_like, word), known)
        vocabularies.report(self._source.findings)

    def _drugs(self) -> Iterator[pl.DataFrame]:
        concept, source_concept = _CONCEPT_COLUMNS["drug_exposure"]
        vocabularies = Vocabularies(self._source.mapping, "medication")
        optional = [source_concept, "drug_source_value"]
        for rows in self._dated("drug_exposure", "drug_exposure_start", [concept], optional):
            codings = [*self._concepts.coding(rows[concept]), *self._concepts.coding(rows[source_concept])]
            name = pl.coalesce(self._concepts.name(rows[concept]), "drug_source_value")
            yield _texts(rows, "medication", _best(rows, vocabularies, *codings, pl.lit(NAME), name), _TIME)
        vocabularies.report(self._source.findings)

    def _notes(self) -> Iterator[pl.DataFrame]:
        for rows in self._dated("note", "note", ["note_text"], []):
            yield _texts(rows, "note", pl.col("note_text"), _TIME)


def _tidied(rows: pl.DataFrame) -> pl.DataFrame:
    """Turns cells into text, except a typed `value_as_number`. Concept 0 becomes null, since it means none."""

    def tidy(cells: pl.Series) -> pl.Series:
        if cells.null_count() == len(cells):
            return cells.cast(pl.String)
        if cells.name == "value_as_number" and cells.dtype.is_numeric():
            return cells
        if not cells.name.endswith("_id"):
            return parsing.texts(cells)
        ids = parsing.identifiers(cells)
        return ids.replace("0", None) if cells.name.endswith("concept_id") else ids

    return pl.DataFrame({cells.name: tidy(cells) for cells in rows})


def _each(rows: pl.DataFrame, choose: Callable[..., str | None], *inputs: str | pl.Expr | pl.Series) -> pl.Series:
    """Applies `choose` to each row's inputs, calling it once for each distinct set of them."""
    keys = rows.select(**{f"input_{number}": one for number, one in enumerate(inputs)})
    distinct = keys.unique()
    chosen = distinct.with_columns(chosen=pl.Series([choose(*row) for row in distinct.iter_rows()], dtype=pl.String))
    return keys.join(chosen, on=keys.columns, how="left", nulls_equal=True, maintain_order="left")["chosen"]


def _best(rows: pl.DataFrame, vocabularies: Vocabularies, *codings: pl.Expr | pl.Series) -> pl.Expr:
    """Returns each row's value in the best vocabulary. `codings` are a vocabulary and a value in turn."""

    def best(*cells: str | None) -> tuple[str, list[str]]:
        return vocabularies.best(zip(cells[::2], cells[1::2], strict=True))

    chosen = _each(rows, lambda *cells: best(*cells)[0] or None, *codings).filter(rows["dropped"].is_null())
    vocabularies.counts.update(dict(chosen.drop_nulls().value_counts().iter_rows()))
    return pl.lit(_each(rows, lambda *cells: next(iter(best(*cells)[1]), None), *codings))


def _texts(rows: pl.DataFrame, code: str, value: pl.Expr, time: pl.Expr) -> pl.DataFrame:
    dropped = pl.coalesce(_DROPPED, visits.unless_valued(value))
    return rows.select("subject_id", code=pl.lit(code), time=time, value=value, dropped=dropped)
