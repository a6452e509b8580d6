"""MIMIC-III, with the items of both CareVue and MetaVision."""

from collections.abc import Iterator
from functools import partial

from wardfed.data.ingestion.source import Feed, Source
from wardfed.data.readers.mimic import LABELS, REQUIRED, Records

_OPTIONAL = (
    *("chartevents", "labevents", "outputevents", "inputevents_cv", "inputevents_mv"),
    *("diagnoses_icd", "prescriptions", "noteevents"),
)


def read(source: Source) -> Iterator[Feed]:
    """Returns a feed for each MIMIC-III table that is there."""
    records = Records(source.tables(REQUIRED, [*_OPTIONAL, *LABELS]), source)
    return records.feeds(
        {
            "patients": partial(records.patients, columns=["dob"], birth=lambda rows: rows["dob"]),
            "admissions": records.admissions,
            "icustays": partial(records.icu_stays, stay_id="icustay_id"),
            "chartevents": partial(records.measurements, error="error"),
            "labevents": records.measurements,
            "outputevents": partial(records.measurements, number="value", error="iserror"),
            "inputevents_cv": partial(records.infusions, start="charttime"),
            "inputevents_mv": records.infusions,
            "diagnoses_icd": partial(records.diagnoses, code="icd9_code"),
            "prescriptions": partial(records.medications, drug="drug", start="startdate", dates_only=True),
            "noteevents": records.notes,
        }
    )
