import re
from collections import Counter

import polars as pl
import pytest

from tests.data.record_sets import EICU, MEDS, MIMIC3, MIMIC4, demo, unpacked
from wardfed.dictionary.lookup import SYSTEMS, built_in
from wardfed.dictionary.schema import SourceCode
from wardfed.naming import plain_name

DICTIONARY = built_in()
VARIABLES = DICTIONARY.variables
DEMOS = [(MIMIC3, "mimic-iii"), (MIMIC4, "mimic-iv"), (MEDS, "meds"), (EICU, "eicu")]

_LINE = "^art.*"
# What the publishers' labels must say. Any other variable's label must begin with its name.
LABELS = {
    "systolic_pressure": _LINE + "systolic",
    "diastolic_pressure": _LINE + "diastolic",
    "mean_pressure": _LINE + "mean",
    "cuff_systolic_pressure": "^((nbp|manual|non invasive).*)?systolic",
    "cuff_diastolic_pressure": "^((nbp|manual|non invasive).*)?diastolic",
    "cuff_mean_pressure": "^((nbp|manual|non invasive).*)?mean",
    "respiratory_rate": r"^resp(iratory)? rate( \(total\))?$",
    "temperature": "temperature",
    "glasgow_coma_score": "gcs total",
    "gcs_eye": "eye opening",
    "gcs_verbal": "verbal response",
    "gcs_motor": "motor response",
    "urine_output": "^urine|foley|void|condom cath|nephrostomy|suprapubic|ureteral stent|straight cath|ileoconduit",
    "ventilated": "peep|tidal volume|peak insp|plateau pressure|positive end expiratory",
    "fio2": "fio2|inspired o2|inhaled oxygen conc|oxygen/total gas",
    "spo2": "spo2|pulse ?ox",
    "end_tidal_co2": "etco2",
    "height": "height|admit ht",
    "weight": "weight|admit wt",
    "pao2": r"arterial (pao2|o2 pressure)|^oxygen \[partial pressure\] in arterial",
    "paco2": r"arterial (paco2|co2 pressure)|^carbon dioxide \[partial pressure\] in arterial",
    "sao2": "^sao2|arterial o2 sat|oxygen saturation in arterial blood$",
    "ph": r"^ph\b",
    "lactate": r"^lactate($| \[)",
    "bicarbonate": "bicarbonate|carbon dioxide, total",
    "calcium": r"^calcium(, total| \[)",
    "glucose": "glucose",
    "bilirubin": "^bilirubin(, |.)total",
    "direct_bilirubin": "^bilirubin(, |.)direct",
    "alt": "^alanine aminotransferase",
    "ast": "^aspart?ate aminotransferase",
    "cholesterol": r"^cholesterol(, total| \[)",
    "white_cells": r"^wbc count|white blood cells|^leukocytes \[",
    "platelets": r"^platelet( count|s \[)",
    "haemoglobin": r"^hemoglobin($| \[)",
    "haematocrit": "^hematocrit",
    "blood_pressure_panel": "^blood pressure",
    "average_glucose": "^glucose mean value",
    "bmi": r"^body mass index \(bmi\) \[ratio",
    "hba1c": "^hemoglobin a1c",
    "smoking_history": "^tobacco smoking status",
    "ptt": "^a?ptt($| in)",
}


def sources(system):
    return [
        (code if isinstance(code, SourceCode) else SourceCode(code=code), name)
        for name, entry in VARIABLES.items()
        for code in getattr(entry, system)
    ]


def codes(system):
    concepts = [(str(code.omop), name) for code, name in sources("loinc") if code.omop and system == "omop"]
    return [(str(code.code), name) for code, name in sources(system)] + concepts


def fits(name, label):
    is_other_fluid = re.search("(?i)(in|of) .*(urine|fluid)", label)
    return not is_other_fluid and re.search(LABELS.get(name, "^" + name.replace("_", " ")), label.lower())


def table(archive, path):
    return pl.read_csv(unpacked(archive) / path, infer_schema=False).rename(str.lower)


@pytest.mark.parametrize("system", [*SYSTEMS, "names"])
def test_no_code_has_two_meanings(system):
    spelled = [plain_name(code) if system == "names" else code.lower() for code, _ in codes(system)]
    spelled += map(plain_name, VARIABLES if system == "names" else [])
    assert [code for code, count in Counter(spelled).items() if count > 1] == []


def test_every_measurement_has_codes_in_every_system():
    for name in VARIABLES.keys() - {"age", "hours_before_icu", "bmi", "hba1c", "average_glucose", "fev1", "fvc"}:
        entry = VARIABLES[name]
        assert not entry.plausible or (entry.loinc and entry.mimic and entry.eicu), name


def test_loinc_codes_have_the_right_check_digit():
    for code, _ in codes("loinc"):
        digits = map(int, reversed(code.replace("-", "")))
        assert sum(sum(divmod(digit * (1 + place % 2), 10)) for place, digit in enumerate(digits)) % 10 == 0, code


def test_every_unit_that_a_variable_names_converts():
    for name, entry in VARIABLES.items():
        for unit in filter(None, [entry.unit, entry.mixed_with, *entry.converts, *entry.usual_units]):
            assert DICTIONARY.knows_unit(unit), (name, unit)
            assert DICTIONARY.conversion(name, unit, entry.unit), (name, unit)
    for system in SYSTEMS:
        for code, name in sources(system):
            for unit in filter(None, [code.unit, *code.converts]):
                assert DICTIONARY.knows_unit(unit), (code, unit)
                assert DICTIONARY.code_conversion(f"{system}/{code.code}", name, unit), (code, unit)


@pytest.mark.parametrize(
    ("code", "concept", "value", "unit", "name", "expected"),
    [
        ("76282-3", 21490872, 80, None, "heart_rate", 80),
        ("8328-7", 3025085, 98.6, "[degF]", "temperature", 37),
        ("60834-9", 21490586, 37, None, "temperature", 37),
        ("8332-9", 3022060, 37, None, "temperature", 37),
        ("60836-4", 21490588, 37, None, "temperature", 37),
        ("76278-1", 21490870, 37, None, "temperature", 37),
        ("59260-0", 40762351, 8.69, None, "haemoglobin", 14),
        ("30313-1", 3002173, 14, None, "haemoglobin", 14),
        ("71833-8", 42869588, 0.42, None, "haematocrit", 42),
        ("72903-8", 43534077, 7.14, None, "urea_nitrogen", 20),
        ("3091-6", 3034204, 42.9, None, "urea_nitrogen", 20),
        ("3091-6", 3034204, 0.429, "g/L", "urea_nitrogen", 20),
        ("3091-6", 3034204, 7.14, "mmol/L", "urea_nitrogen", 20),
        ("22664-7", 3020779, 42.9, "mg/dL", "urea_nitrogen", 20),
        ("3094-0", 3013682, 0.2, "g/L", "urea_nitrogen", 20),
        ("19995-0", 3025408, 40, None, "fio2", 0.4),
        ("19996-8", 3026238, 40, None, "fio2", 0.4),
        ("1743-4", 3005755, 30, None, "alt", 30),
        ("30239-8", 3037081, 30, None, "ast", 30),
        ("61151-7", 40763912, 40, "g/L", "albumin", 4),
        ("61152-5", 40763913, 4, None, "albumin", 4),
        ("2519-7", 3008037, 2, None, "lactate", 2),
        ("14118-4", 3020138, 18.02, None, "lactate", 2),
        ("59826-8", 40762887, 88.4, None, "creatinine", 1),
        ("32717-1", 3043706, 138, None, "sodium", 138),
        ("32713-0", 3043409, 4.1, None, "potassium", 4.1),
        ("71852-8", 42869607, 0.97, None, "sao2", 97),
        ("9188-4", 3014835, 50, "mL/h", "urine_output", 50),
        ("4548-4", 3004410, 8.9, None, "hba1c", 8.9),
        ("59261-8", 40762352, 48, None, "hba1c", 6.54),
        ("39156-5", 3038553, 31, None, "bmi", 31),
    ],
)
def test_a_loinc_code_and_its_concept_id_give_the_right_value(code, concept, value, unit, name, expected):
    for written in (code, f"loinc/{code}", f"omop/{concept}"):
        meaning = DICTIONARY.meaning(written)
        conversion = DICTIONARY.code_conversion(written, meaning.variable, unit or meaning.unit)
        assert (meaning.variable, value * conversion.times + conversion.plus) == (name, pytest.approx(expected, 0.003))


@pytest.mark.parametrize(
    "code",
    [
        "11556-8",  # Oxygen pressure in blood, which may be venous.
        "2711-0",  # Venous oxygen saturation.
        "39106-0",  # Skin temperature.
        "1994-3",  # Ionised calcium.
        "19889-5",  # End-tidal CO2 in percent.
        "9192-6",  # A day's urine.
        "20152-5",  # FEV1 as a share of the predicted value.
        "62388-4",  # HbA1c on the JDS scale.
    ],
)
def test_a_code_for_something_similar_stays_unmapped(code):
    assert DICTIONARY.meaning(code) is None


def test_only_codes_that_name_no_method_are_general():
    assert all(map(DICTIONARY.is_general, ["8480-6", "loinc/2708-6", "omop/3004249", "omop/4152194"]))
    assert not any(map(DICTIONARY.is_general, ["76215-3", "loinc/59408-5", "omop/21490853", "omop/1", "pulse"]))


def test_every_mimic_item_has_a_fitting_label():
    labs = [table(MIMIC3, "D_LABITEMS.csv"), table(MIMIC4, "hosp/d_labitems.csv.gz")]
    tables = [table(MIMIC3, "D_ITEMS.csv"), table(MIMIC4, "icu/d_items.csv.gz")]
    tables += [items.filter(pl.col("fluid").str.to_lowercase() == "blood") for items in labs]
    items = pl.concat(items.select("itemid", "label") for items in tables)
    for code, name in codes("mimic"):
        labels = items.filter(itemid=code)["label"]
        assert len(labels), code
        assert all(fits(name, label) for label in labels), (name, code, labels.to_list())


def test_laboratory_items_agree_with_the_loinc_codes_that_mimic_gives_them():
    columns = ["code", "parent_codes", "description"]
    described = pl.read_parquet(unpacked(MEDS) / "metadata/codes.parquet", columns=columns)
    described = described.filter(pl.col("code").str.starts_with("LAB//")).explode("parent_codes")
    described = described.filter(pl.col("parent_codes").str.starts_with("LOINC/")).select(
        pl.col("code").str.extract(r"(\d+)"), pl.col("parent_codes").str.strip_prefix("LOINC/"), "description"
    )
    pairs = described.drop("description").rows() + table(MIMIC3, "D_LABITEMS.csv")["itemid", "loinc_code"].rows()
    items, loinc = dict(codes("mimic")), dict(codes("loinc"))
    compared = [(items[item], loinc.get(code)) for item, code in pairs if item in items and code]
    assert len(compared) > 50
    assert [pair for pair in compared if pair[0] != pair[1]] == []
    assert [row for row in described.rows() if row[1] in loinc and not fits(loinc[row[1]], row[2])] == []


def test_loinc_codes_and_concept_ids_agree_with_the_omop_vocabulary():
    concepts = table("synthea/omop-synthea27nj.tar.xz", "CONCEPT.csv").filter(vocabulary_id="LOINC")
    loinc = dict(codes("loinc"))
    known = concepts.filter(pl.col("concept_code").is_in(list(loinc)))
    ids = {code.code: str(code.omop) for code, _ in sources("loinc")}
    assert len(known) > 50
    assert [row for row in known["concept_code", "concept_id"].rows() if ids[row[0]] != row[1]] == []
    assert [row for row in known["concept_code", "concept_name"].rows() if not fits(loinc[row[0]], row[1])] == []


@pytest.mark.parametrize(("archive", "format_name"), DEMOS)
def test_the_demos_units_are_known_and_their_values_plausible(archive, format_name):
    read = demo(archive, format_name)
    assert not read.findings.unknown_units
    for (name,), events in read.events.drop_nulls("numeric_value").partition_by("code", as_dict=True).items():
        if name in VARIABLES and (plausible := VARIABLES[name].plausible):
            assert events["numeric_value"].is_between(*plausible).mean() > 0.95, name


@pytest.mark.parametrize(
    ("archive", "path"), [(MIMIC3, "CHARTEVENTS.csv"), (MIMIC3, "LABEVENTS.csv"), (MIMIC4, "icu/chartevents.csv.gz")]
)
def test_each_items_median_is_plausible_in_the_unit_that_the_dictionary_assumes(archive, path):
    rows = pl.scan_csv(unpacked(archive) / path, infer_schema=False)
    medians = rows.group_by("itemid").agg(pl.col("valuenum").cast(float).median()).drop_nulls().collect()
    for item, median in medians.rows():
        if (meaning := DICTIONARY.meaning(f"mimic/{item}")) and meaning.value is None:
            entry = VARIABLES[meaning.variable]
            conversion = DICTIONARY.conversion(meaning.variable, meaning.unit or "", entry.unit)
            assert entry.plausible[0] <= median * conversion.times + conversion.plus <= entry.plausible[1], item
