from collections import Counter

import polars as pl
import pytest

from tests.data.record_sets import unpacked
from wardfed.dictionary.lookup import Conversion, Dictionary, built_in
from wardfed.dictionary.schema import Entries
from wardfed.dictionary.unit_spelling import names_no_unit, plain_unit

DICTIONARY = built_in()
VARIABLES = DICTIONARY.variables
DIMENSIONS = [units for layer in DICTIONARY.layers for units in layer.units.values()]

SPELLINGS = {
    "10^9/L": (
        "10*9/L; 10⁹/L; x10E9/L; x 10^9 /l; ×10⁹/L; x10(9)/L; 10**9/L; 1E9/L; E9/l; 10E+9/L; G/L; Gpt/l; /nL; 1/nL; "
        "x10(3)/mcL; Thousand/uL; THOU/MM3; K/CUMM; Tsd./µl; x1000/µL; 10³/mm³; 10*3{cells}/uL; 10*9.{cells}/L; "
        "x10^3 cells/uL; thousand per microliter; omop/8848"
    ),
    "/µL": "cells/mm3; {cells}/uL; {#}/uL; per cu mm; 10*6/L",
    "/min": "{H.B.}/min; {Breaths}/min; br/min; per min; beats per minute; 1/min; x/min; BPM; {bpm}; 次/分; omop/8541",
    "mmHg": "mm[Hg]; mm/Hg; MM HG; мм рт.ст.; omop/8876",
    "U/L": "IntlUnit/L; unit/L; Units/Liter; [IU]/L; [U]/L; I.U./L; UI/l; IE/l; E/l; mU/mL; omop/8645",
    "µmol/L": "umol/L; μmol/l; mcmol/L; micromol/L; micromoles per litre; UMOL/L; uM; omop/8749",
    "mEq/L": "meq/l; mval/L; milliequivalent per liter; 10*-3.eq/L",
    "g/dL": "g/dL{calc}; gm/dl; G/DL; g/100 mL; grams per deciliter; g%; omop/8713",
    "mg/dL": "㎎/㎗; mg/100ml; MG/DL; mg %; omop/8840",
    "lb": "[lb_us]; [lb_av]; lbs.; omop/8739",
    "°C": "Cel; ℃; deg C; Deg. C; omop/586323",
    "%": "%{HbA1c}; % of total Hgb; percent; omop/8554",
    "fraction": "{fraction}; {ratio}; 1; L/L",
    "kg/m²": "kg/m2; kg/m^2; kg.m-2; kilogram per square meter; omop/9531",
    "hours": "h; hr; Hrs",
}


@pytest.mark.parametrize("unit", SPELLINGS)
def test_spellings_of_one_unit_are_equal(unit):
    spellings = SPELLINGS[unit].split("; ")
    assert [one for one in spellings if not DICTIONARY.knows_unit(one)] == []
    assert [one for one in spellings if DICTIONARY.conversion("", one, unit) != Conversion()] == []


@pytest.mark.parametrize(
    ("name", "unit"),
    [
        ("white_cells", "mg/dL"),
        ("white_cells", "/[HPF]"),
        ("white_cells", "10*-3/uL"),
        ("white_cells", "100/uL"),
        ("white_cells", "10*9"),
        ("heart_rate", "mL/min"),
        ("heart_rate", "{beats}"),
        ("glucose", "mg/24h"),
        ("phosphate", "mEq/L"),  # Its charge depends on the pH.
        ("urine_output", "mL/h"),
        ("fev1", "%{predicted}"),
        ("fio2", "L/min"),
        ("creatinine", "omop/1"),
        ("creatinine", "{}"),
    ],
)
def test_a_unit_of_something_else_does_not_convert(name, unit):
    assert DICTIONARY.conversion(name, unit, VARIABLES[name].unit) is None


def test_no_spelling_belongs_to_two_units_of_a_dimension_and_few_to_two_dimensions():
    spellings = [
        [
            plain_unit(text)
            for name, unit in units.items()
            for text in (name, *unit.also, *(f"omop/{concept}" for concept in unit.omop))
        ]
        for units in DIMENSIONS
    ]
    counts = Counter(text for texts in spellings for text in texts)
    assert {text: count for text, count in counts.items() if count > 1} == {"g/l": 2, "mm": 2}


def test_a_sites_unit_wins_over_the_built_in_one():
    site = Entries.checked({"units": {"mass": {"lb": {"times": 0.5}}}}, "The mapping")
    assert Dictionary([*DICTIONARY.layers, site]).conversion("weight", "LB", "kg") == Conversion(0.5)


def test_words_for_no_unit_are_told_from_units():
    assert all(map(names_no_unit, ["None", "Geen", "-", "no units"]))
    assert not any(map(names_no_unit, ["1", "%", "unknown"]))


@pytest.mark.parametrize(
    ("name", "value", "unit", "expected"),
    [
        ("temperature", 98.6, "[degF]", 37),
        ("pao2", 13.3, "kPa", 99.8),
        ("height", 70, "[in_i]", 177.8),
        ("weight", 154, "[lb_av]", 69.9),
        ("urine_output", 1.2, "l", 1200),
        ("glucose", 5.55, "mmol/l", 100),
        ("average_glucose", 5.55, "mmol/l", 100),
        ("hba1c", 48, "mmol/mol", 6.54),
        ("hba1c", 86, "mmol/mol", 10),
        ("bmi", 25, "kg/m2", 25),
        ("creatinine", 88.4, "umol/L", 1),
        ("bilirubin", 17.1, "μmol/L", 1),
        ("urea_nitrogen", 7.14, "mmol/L", 20),
        ("cholesterol", 5.17, "mmol/L", 200),
        ("calcium", 5, "meq/L", 10),
        ("magnesium", 0.823, "mmol/L", 2),
        ("phosphate", 0.969, "mmol/L", 3),
        ("lactate", 18.02, "mg/dL", 2),
        ("haemoglobin", 8.69, "mmol/L", 14),
        ("haematocrit", 0.42, "L/L", 42),
        ("albumin", 40, "g/L", 4),
        ("troponin_t", 14, "ng/L", 0.014),
        ("alt", 0.5, "µkat/L", 30),
        ("white_cells", 7500, "/mm3", 7.5),
        ("white_cells", 7.5, "10*3/uL", 7.5),
        ("platelets", 250, "G/L", 250),
        ("ptt", 0.5, "min", 30),
        ("white_cells", 75, "×10²/μL", 7.5),
        ("platelets", 25, "万/µL", 250),
        ("platelets", 2.5, "lakhs/cumm", 250),
        ("haemoglobin", 140, "G/L", 14),
        ("lactate", 2000, "µM", 2),
        ("glucose", 5.55, "mM", 100),
        ("glucose", 1, "g/l", 100),
        ("height", 1800, "mm", 180),
        ("weight", 11, "st", 69.9),
        ("albumin", 602, "µmol/L", 4),
        ("fibrinogen", 8.82, "µmol/L", 300),
        ("age", 18, "mo", 1.5),
    ],
)
def test_conversions_agree_with_the_usual_tables(name, value, unit, expected):
    conversion = DICTIONARY.conversion(name, unit, VARIABLES[name].unit)
    assert value * conversion.times + conversion.plus == pytest.approx(expected, rel=0.003)


def test_unit_concept_ids_agree_with_the_omop_vocabulary():
    concepts = pl.read_csv(unpacked("synthea/omop-synthea27nj.tar.xz") / "CONCEPT.csv", infer_schema=False)
    concepts = concepts.rename(str.lower).filter(domain_id="Unit")
    written = {row[0]: row[1:] for row in concepts["concept_id", "concept_code", "concept_name"].rows()}
    for name, unit in (item for units in DIMENSIONS for item in units.items()):
        for concept in unit.omop:
            conversions = [DICTIONARY.conversion("", text, name) for text in written[str(concept)]]
            assert Conversion() in conversions, (name, concept, written[str(concept)])
