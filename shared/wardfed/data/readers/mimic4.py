"""MIMIC-IV: the `hosp` and `icu` modules, and MIMIC-IV-Note if it lies in the same folder."""

from collections.abc import Iterator
from functools import partial

import polars as pl

from wardfed.data import parsing
from wardfed.data.ingestion.source import Feed, Source
from wardfed.data.mapping import Mapping
from wardfed.data.readers.mimic import LABELS, REQUIRED, Records

_OPTIONAL = (
    *("chartevents", "labevents", "outputevents", "inputevents", "diagnoses_icd"),
    *("pharmacy", "prescriptions", "discharge", "radiology"),
)


def read(source: Source) -> Iterator[Feed]:
    """Returns a feed for each MIMIC-IV table that is there."""
    records = Records(source.tables(REQUIRED, [*_OPTIONAL, *LABELS]), source)
    # Both tables list the same orders. MEDS takes them from `pharmacy`.
    orders, drug = ("pharmacy", "medication") if "pharmacy" in records.tables else ("prescriptions", "drug")
    return records.feeds(
        {
            "patients": partial(
                records.patients, columns=["anchor_year", "anchor_age"], birth=partial(_birth, source.mapping)
            ),
            "admissions": records.admissions,
            "icustays": partial(records.icu_stays, stay_id="stay_id"),
            "chartevents": records.measurements,
            "labevents": records.measurements,
            "outputevents": partial(records.measurements, number="value"),
            "inputevents": records.infusions,
            "diagnoses_icd": partial(records.diagnoses, code="icd_code"),
            orders: partial(records.medications, drug=drug, start="starttime"),
            "discharge": records.notes,
            "radiology": records.notes,
        }
    )


def _birth(mapping: Mapping, rows: pl.DataFrame) -> pl.Series:
    """Returns the start of the year of birth as text, so that an impossible year is counted as an unreadable time."""
    year = parsing.numbers(rows["anchor_year"], mapping) - parsing.numbers(rows["anchor_age"], mapping)
    return year.cast(pl.Int32, strict=False).cast(pl.String) + "-01-01 00:00:00"
