"""MIMIC-IV's raw tables as OMOP and as FHIR, written as a hospital's own export would be."""

import json
from collections.abc import Iterable
from pathlib import Path

import polars as pl

from wardfed.data.formats import read_events
from wardfed.dictionary.lookup import built_in, plain_unit
from wardfed.dictionary.schema import SourceCode

_UCUM = {
    plain_unit(unit): code
    for code, units in {
        "/min": ["bpm", "insp/min"],
        "Cel": ["°C"],
        "[degF]": ["°F"],
        "mm[Hg]": ["mmHg"],
        "[in_i]": ["in", "inch"],
        "[lb_av]": ["lb", "lbs"],
        "meq/L": ["mEq/L"],
        "mL": ["ml"],
        "10*3/uL": ["K/uL"],
        "10*9/L": ["10^9/L"],
        "[IU]/L": ["IU/L"],
        "ug/L": ["µg/L"],
        "s": ["sec", "seconds"],
        "1": ["fraction"],
    }.items()
    for unit in units
}
_OWN_CONCEPTS = 2_000_000_000  # OMOP leaves the ids from here on to each site.
_HL7 = "http://terminology.hl7.org/CodeSystem"


def _table(folder: Path, name: str, *columns: str) -> pl.DataFrame:
    """A table or a column that is not there is empty."""
    tables = [pl.read_csv(path, infer_schema=False) for path in folder.rglob(f"{name}.csv*")]
    return pl.concat([pl.DataFrame(schema=dict.fromkeys(columns, pl.String)), *tables], how="diagonal").select(columns)


def _patients(folder: Path) -> pl.DataFrame:
    deaths = _table(folder, "admissions", "subject_id", "deathtime").group_by("subject_id").max()
    patients = _table(folder, "patients", "subject_id", "gender", "anchor_year", "anchor_age", "dod")
    return patients.join(deaths, on="subject_id", how="left").select(
        "subject_id",
        "gender",
        year=pl.col("anchor_year").cast(int) - pl.col("anchor_age").cast(int),
        death=pl.coalesce("deathtime", "dod"),
    )


def _admissions(folder: Path) -> pl.DataFrame:
    return _table(folder, "admissions", "subject_id", "hadm_id", "admittime", "dischtime", "hospital_expire_flag")


def _icu_stays(folder: Path) -> pl.DataFrame:
    return _table(folder, "icustays", "subject_id", "hadm_id", "stay_id", "intime", "outtime", "first_careunit")


def _diagnoses(folder: Path) -> pl.DataFrame:
    diagnoses = _table(folder, "diagnoses_icd", "subject_id", "hadm_id", "icd_code", "icd_version")
    return diagnoses.join(_admissions(folder).select("hadm_id", "admittime"), on="hadm_id")


def _drugs(folder: Path) -> pl.DataFrame:
    orders = _table(folder, "pharmacy", "subject_id", "starttime", "medication").rename({"medication": "drug"})
    return (orders if len(orders) else _table(folder, "prescriptions", *orders.columns)).drop_nulls()


def _measurements(folder: Path) -> pl.DataFrame:
    """Those of the items that the dictionary knows."""
    columns = ["subject_id", "itemid", "charttime", "value", "valuenum", "valueuom"]
    outputs = _table(folder, "outputevents", *columns).with_columns(valuenum="value")
    rows = pl.concat([_table(folder, "chartevents", *columns), _table(folder, "labevents", *columns), outputs])
    items = []
    for item, stated in rows.select("itemid", "valueuom").unique().rows():
        if meaning := built_in().meaning(f"mimic/{item}"):
            loinc = built_in().variables[meaning.variable].loinc[0]
            unit = meaning.unit if meaning.overrule or not (stated or "").strip() else stated
            ucum = unit and _UCUM.get(plain_unit(unit), unit)
            items.append((item, stated, loinc.code if isinstance(loinc, SourceCode) else loinc, ucum))
    known = pl.DataFrame(items, dict.fromkeys(["itemid", "valueuom", "loinc", "ucum"], pl.String), orient="row")
    rows = rows.join(known, on=["itemid", "valueuom"], nulls_equal=True, maintain_order="left")
    return rows.with_columns(pl.col("valuenum").cast(float, strict=False))


def mimic4_to_omop(mimic_folder: Path, out: Path) -> Path:
    out.mkdir(parents=True, exist_ok=True)
    concepts = []

    def concept(frame: pl.DataFrame, column: str, vocabulary: str, domain: str) -> pl.Expr:
        codes = frame[column].drop_nulls().unique().sort()
        ids = {code: _OWN_CONCEPTS + len(concepts) + number for number, code in enumerate(codes)}
        concepts.extend((id, code, domain, vocabulary, code) for code, id in ids.items())
        return pl.col(column).replace_strict(ids, default=0, return_dtype=pl.Int64)

    def when(stem: str, column: str) -> dict[str, pl.Expr]:
        time = pl.col(column)
        return {f"{stem}_date": time.str.head(10), f"{stem}_datetime": pl.when(time.str.contains(":")).then(time)}

    def write(name: str, frame: pl.DataFrame, **columns: object) -> None:
        frame.select(person_id="subject_id", **columns).write_csv(out / f"{name}.csv")

    patients, stays = _patients(mimic_folder), _icu_stays(mimic_folder)
    write(
        "person",
        patients,
        gender_concept_id=pl.col("gender").replace_strict({"F": 8532, "M": 8507}, default=0),
        year_of_birth="year",
        month_of_birth=1,
        day_of_birth=1,
        gender_source_value="gender",
    )
    write("death", patients.drop_nulls("death"), **when("death", "death"))
    write(
        "visit_occurrence",
        _admissions(mimic_folder),
        visit_occurrence_id="hadm_id",
        visit_concept_id=9201,
        **when("visit_start", "admittime"),
        **when("visit_end", "dischtime"),
        discharged_to_concept_id=pl.col("hospital_expire_flag").replace_strict({"1": 4216643, "0": 8536}, default=0),
    )
    wards = stays.select(care_site_name="first_careunit").unique().sort(pl.all()).with_row_index("care_site_id", 1)
    wards.write_csv(out / "care_site.csv")
    write(
        "visit_detail",
        stays.join(wards, left_on="first_careunit", right_on="care_site_name", how="left"),
        visit_detail_id="stay_id",
        visit_detail_concept_id=32037,
        **when("visit_detail_start", "intime"),
        **when("visit_detail_end", "outtime"),
        care_site_id="care_site_id",
        visit_occurrence_id="hadm_id",
    )
    results = _measurements(mimic_folder)
    write(
        "measurement",
        results,
        measurement_id=pl.int_range(pl.len()),
        measurement_concept_id=concept(results, "loinc", "LOINC", "Measurement"),
        **when("measurement", "charttime"),
        value_as_number="valuenum",
        unit_concept_id=concept(results, "ucum", "UCUM", "Unit"),
        measurement_source_value="itemid",
        value_source_value="value",
    )
    diagnoses = _diagnoses(mimic_folder)
    write(
        "condition_occurrence",
        diagnoses,
        condition_concept_id=0,
        **when("condition_start", "admittime"),
        condition_source_concept_id=concept(diagnoses, "icd_code", "ICD10CM", "Condition"),
        visit_occurrence_id="hadm_id",
    )
    start = when("drug_exposure_start", "starttime")
    write("drug_exposure", _drugs(mimic_folder), drug_concept_id=0, **start, drug_source_value="drug")
    headings = ["concept_id", "concept_name", "domain_id", "vocabulary_id", "concept_code"]
    pl.DataFrame(concepts, headings, orient="row").write_csv(out / "concept.csv")
    return out


def mimic4_to_fhir(mimic_folder: Path, out: Path) -> Path:
    out.mkdir(parents=True, exist_ok=True)

    def write(kind: str, resources: Iterable[dict]) -> None:
        with (out / f"{kind}.ndjson").open("w") as file:
            for number, resource in enumerate(resources):
                filled = {name: value for name, value in resource.items() if value is not None}
                print(json.dumps({"resourceType": kind, "id": str(number), **filled}), file=file)

    def when(time: str | None) -> str | None:
        return f"{time.replace(' ', 'T')}+01:00" if time and ":" in time else time

    def period(start: str, end: str | None) -> dict:
        return {"start": when(start), **({"end": when(end)} if end else {})}

    def coding(system: str, code: str) -> dict:
        return {"coding": [{"system": system, "code": code}]}

    def to(kind: str, id: object) -> dict:
        return {"reference": f"{kind}/{id}"}

    write(
        "Patient",
        (
            {
                "id": id,
                "gender": {"F": "female", "M": "male"}.get(gender),
                "birthDate": f"{year}-01-01",
                "deceasedDateTime": when(death),
            }
            for id, gender, year, death in _patients(mimic_folder).rows()
        ),
    )
    stays = _icu_stays(mimic_folder)
    wards = list(stays["first_careunit"].unique(maintain_order=True))
    write("Location", ({"name": ward, "type": [coding(f"{_HL7}/v3-RoleCode", "ICU")]} for ward in wards))
    inpatient = {"status": "finished", "class": {"system": f"{_HL7}/v3-ActCode", "code": "IMP"}}
    went_to = {
        flag: {"dischargeDisposition": coding(f"{_HL7}/discharge-disposition", code)}
        for flag, code in (("1", "exp"), ("0", "home"))
    }
    admissions = (
        {
            "id": id,
            "subject": to("Patient", patient),
            "period": period(start, end),
            "hospitalization": went_to.get(died),
        }
        for patient, id, start, end, died in _admissions(mimic_folder).rows()
    )
    icu_stays = (
        {
            "id": id,
            "subject": to("Patient", patient),
            "period": period(start, end),
            "partOf": to("Encounter", admission),
            "type": [coding("http://snomed.info/sct", "305351004")],
            "location": [{"location": to("Location", wards.index(ward))}],
        }
        for patient, admission, id, start, end, ward in stays.rows()
    )
    write("Encounter", (inpatient | encounter for encounter in (*admissions, *icu_stays)))

    def value(number: float | None, text: str | None, unit: str | None) -> dict:
        units = {"system": "http://unitsofmeasure.org", "code": unit} if unit else {}
        return {"valueString": text} if number is None else {"valueQuantity": {"value": number, **units}}

    write(
        "Observation",
        (
            {
                "status": "final",
                "subject": to("Patient", patient),
                "code": coding("http://loinc.org", loinc),
                "effectiveDateTime": when(time),
                **value(number, text, ucum),
            }
            for patient, _, time, text, number, _, loinc, ucum in _measurements(mimic_folder).iter_rows()
        ),
    )
    write(
        "Condition",
        (
            {
                "subject": to("Patient", patient),
                "encounter": to("Encounter", admission),
                "code": coding(f"http://hl7.org/fhir/sid/icd-{version}-cm", code),
                "onsetDateTime": when(admitted),
            }
            for patient, admission, code, version, admitted in _diagnoses(mimic_folder).rows()
        ),
    )
    write(
        "MedicationRequest",
        (
            {"subject": to("Patient", patient), "authoredOn": when(time), "medicationCodeableConcept": {"text": drug}}
            for patient, time, drug in _drugs(mimic_folder).rows()
        ),
    )
    return out


def comparable_events(folder: Path, format_name: str, without: Iterable[str] = ()) -> pl.DataFrame:
    """The distinct events, less what only some formats have, and the words for what a number says."""
    events = read_events(folder, format_name).frame()
    events = events.filter(~pl.col("code").is_in(["visit", "other_id", "note", "infused_drug", *without]))
    text = pl.when(pl.col("code") != "gender").then("text_value")
    return events.with_columns(pl.col("numeric_value").round_sig_figs(6), text_value=text).unique().sort(pl.all())
