"""No study sees an id, in any format."""

import json
import random

import numpy as np
import polars as pl
import pytest

from tests.data import made_up
from tests.data.converted import mimic4_to_fhir, mimic4_to_omop
from tests.modalities.ecg.hearts import beat_study, write_record
from tests.support import ROOT, events_of, study_of, write_physionet
from wardfed.checking.problems import problems
from wardfed.data.cohort.tally import Tally
from wardfed.data.formats import read_events
from wardfed.data.ingestion.findings import Findings
from wardfed.data.mapping import Mapping
from wardfed.data.synthetic import synthetic_icu_events
from wardfed.dictionary.lookup import built_in
from wardfed.modalities.examples import build_examples
from wardfed.study_files.loading import load_study

PATIENTS = 4
# Three for each patient. Numbers that a study can bound, with the two that also say no and yes.
IDS = [0, 1, *range(2, 10 * PATIENTS, 3)][: 3 * PATIENTS]
ID_COLUMNS = ["hadm_id", "MRN", "ICUStayID", "Encounter Number", "note_id", "hospital_no", "Unnamed: 0", "visit"]
ANY_NUMBER = {"normal": [0, 40], "plausible": [-1, 1000]}


def clinical(write, format_name):
    def written(folder, ids, monkeypatch):
        class Patient(made_up.Patient):
            def __init__(self, number):
                super().__init__(number)
                self.id, self.admission_id, self.stay_id = ids[number]
                self.keys = {"subject_id": self.id, "hadm_id": self.admission_id}
                self.number = number

            def measurements(self):
                yield made_up.ITEMS["heart_rate"], self.icu_in + made_up.HOUR, 70 + self.number

        with monkeypatch.context() as patched:
            patched.setattr(made_up, "Patient", Patient)
            return read_events(write(folder, PATIENTS), format_name)

    return written


def converted(convert):
    return lambda folder, patients: convert(made_up.write_mimic4(folder / "mimic", patients), folder / "converted")


def meds_with_id_codes(folder, patients):
    rows = made_up.meds_rows(patients)
    for one in map(made_up.Patient, range(patients)):
        keys = {"subject_id": one.id, "time": one.icu_in}
        rows += [keys | {"code": code, "numeric_value": float(one.stay_id)} for code in ("ENCOUNTER_ID", "mrn")]
    return made_up.write_meds_rows(folder, rows)


def table_of(folder, rows, **layout):
    made_up.write_tables(folder, {"table": rows})
    return read_events(folder, "table", mapping=Mapping.checked({"table": layout}, "The mapping"))


def wide_table(folder, ids, _, **layout):
    rows = [
        {"patient_id": patient, "encounter_id": stay, "heart_rate": 70 + number} | dict.fromkeys(ID_COLUMNS, other)
        for number, (patient, stay, other) in enumerate(ids)
    ]
    return table_of(folder, rows, **layout)


def long_table(folder, ids, _):
    rows = [
        {"Fall": patient, "hours": 0, "code": code, "value": value}
        for number, (patient, stay, other) in enumerate(ids)
        for code, value in {"heart_rate": 70 + number, "icu_admission": 2 + stay, "fall": patient, "mrn": other}.items()
    ]
    return table_of(folder, rows, patient="Fall")


def as_share(written):
    """As `simulate` hands it to a site."""

    def share(folder, ids, monkeypatch):
        written(folder / "first", ids, monkeypatch).frame().write_parquet(folder / "events.parquet")
        return read_events(folder / "events.parquet", "events")

    return share


def own_events(folder, ids, _):
    rows = []
    for number, (patient, stay, other) in enumerate(ids):
        rows += [(patient, 0, "icu_admission", str(stay)), (patient, 1, "hospital_admission", 2.0 + other)]
        rows += [(patient, 0, "heart_rate", 70.0 + number), *[(patient, 0, "other_id", str(other))] * (other % 2)]
    folder.mkdir()
    events_of(*rows).write_parquet(folder / "events.parquet")
    return read_events(folder / "events.parquet", "events")


def physionet_2012(folder, ids, _):
    names = {str(number): str(1 + one[0]) for number, one in enumerate(ids, start=1)}
    events = synthetic_icu_events(PATIENTS).with_columns(pl.col("subject_id").rank("dense").cast(str).replace(names))
    return read_events(write_physionet(events, folder), "physionet-2012")


def documents(folder, ids, _):
    for number, (name, *_) in enumerate(ids):
        (path := folder / ("public", "private")[number % 2] / f"{name}{' copy' * (name % 2)}.txt").parent.mkdir(
            parents=True, exist_ok=True
        )
        path.write_text(f"Document {number}.")
    return read_events(folder, "documents")


def wfdb_records(folder, ids, _):
    for number, (_, record, _) in enumerate(ids):
        write_record(folder, str(record), "NNVN", seed=number)
    (folder / "patients.csv").write_text("record,patient_id\n" + "".join(f"{one[1]},{one[0]}\n" for one in ids))
    return read_events(folder, "wfdb")


def own_row_event(folder, ids, monkeypatch):
    return wide_table(folder, ids, monkeypatch, row_event="survey")


FORMATS = {
    "mimic-iii": clinical(made_up.write_mimic3, "mimic-iii"),
    "mimic-iv": clinical(made_up.write_mimic4, "mimic-iv"),
    "eicu": clinical(made_up.write_eicu, "eicu"),
    "meds": clinical(meds_with_id_codes, "meds"),
    "omop": clinical(converted(mimic4_to_omop), "omop"),
    "fhir": clinical(converted(mimic4_to_fhir), "fhir"),
    "wide table": wide_table,
    "wide table with its own row event": own_row_event,
    "a share of that": as_share(own_row_event),
    "long table": long_table,
    "events": own_events,
    "physionet-2012": physionet_2012,
    "documents": documents,
    "wfdb": wfdb_records,
}


def aimed_studies(events, chance):
    """Each way to read a value, on each code that could hold an id, with levels that are the values themselves."""
    name_of = {code: built_in().key(code) for code in sorted(events["code"].unique())}
    index = next(code for code in ("icu_admission", "survey", "row", "beat") if code in name_of)
    base = {"index_event": index, "label": "occurs", "lookback_hours": 24, "window_hours": 0, "horizon_hours": 0}
    numbers = {"static": {"heart_rate": {"normal": [60, 100], "plausible": [10, 300]}}}
    for code, name in name_of.items():
        if code in built_in().variables and code not in ("other_id", "hospital_admission", "icu_admission"):
            continue  # The relabelling leaves these as they are.
        texts = sorted({*events.filter(code=code)["text_value"].drop_nulls().str.head(100)})
        levels = [*chance.sample(texts, (len(texts) + 1) // 2), *(one for one in IDS[::2] if str(one) not in texts)]
        bound = {"between": [-1, chance.choice(IDS[3:-3])]}
        yield study_of(base, {"static": {name: ANY_NUMBER}})
        yield study_of(base, {"categories": {name: levels}})
        yield study_of(base, {"codes": {name: {"buckets": 50}}})
        yield study_of(base, {"notes": {"encoder": "any", "digest": "0" * 64, "width": 1, "code": name}})
        yield study_of(base | {"examples": "hourly", "window_hours": 3, "end_events": [name]}, numbers)
        yield study_of(base | {"index_event": name, "examples": "each"}, {"series": {name: ANY_NUMBER}})
        for rule in bound, {"one_of": levels}, {"none_of": levels}:
            yield study_of(base | {"include": {name: rule}}, numbers)
        labelled = base | {"horizon_hours": 8784, "outcome": name, "positive": ["neither"], "negative": levels}
        yield study_of(labelled, numbers)
        yield study_of(labelled | {"label": "value", "positive": levels, "negative": ["neither"]}, numbers)
        yield study_of(labelled | {"label": "value", "kind": "regression", "typical": [0, 40]}, numbers)
        yield study_of(labelled | {"label": "days-until", "kind": "regression", "typical": [0, 40]}, numbers)
    if index == "beat":
        yield beat_study()


def seen_by(study, events):
    """Each patient's rows, without their names or the order that those give."""

    def encoder(notes):
        return np.array([[sum(note.encode())] for note in notes], np.float32)

    examples = build_examples(events, study, encoder=encoder)
    parts = examples.summaries, examples.tokens, examples.labels
    rows = (examples.patient_ids == patient for patient in set(examples.patient_ids))
    return sorted(b"".join(part[own].tobytes() for part in parts) for own in rows)


# Each is a variant of another format in the list.
VARIANTS = "mimic-iii", "wide table with its own row event", "a share of that"


@pytest.mark.parametrize(
    "format_name", [pytest.param(name, marks=[pytest.mark.long] * (name in VARIANTS)) for name in FORMATS]
)
def test_other_ids_give_the_same_features_and_labels_whatever_the_study(format_name, tmp_path, monkeypatch):
    chance = random.Random(format_name)
    usual = np.reshape(IDS, (3, PATIENTS))[[2, 0, 1]].T
    relabelled = np.reshape(chance.sample(range(20, 90), len(IDS)), usual.shape)
    first, second = (
        FORMATS[format_name](tmp_path / name, ids.tolist(), monkeypatch).frame()
        for name, ids in (("first", usual), ("second", relabelled))
    )
    assert not first.sort(pl.all()).equals(second.sort(pl.all()))
    with_examples = 0
    for study in aimed_studies(first, chance):
        seen = seen_by(study, first)
        assert seen == seen_by(study, second), study.model_dump(include={"task", "variables"}, exclude_defaults=True)
        with_examples += bool(seen)
    assert with_examples >= 5


def test_examples_are_still_named_by_their_ids(tmp_path):
    events = wide_table(tmp_path, [(7, 0, 5), (8, 31, 6)], None, row_event="survey").frame()
    task = {"index_event": "survey", "examples": "each", "window_hours": 0}
    examples = build_examples(events, study_of(task, {"static": {"heart_rate": ANY_NUMBER}}), labelled=False)
    assert (examples.ids.tolist(), examples.patient_ids.tolist()) == (["0", "31"], ["7", "8"])


@pytest.mark.parametrize("code", ["death", "icu_admission", "hospital_admission"])
@pytest.mark.parametrize(
    ("shape", "no", "yes"), [("wide", 0, 1), ("wide", "no", "yes"), ("long", "No", "yes"), ("long", 0, 1)]
)
def test_a_table_can_say_that_something_did_not_happen(tmp_path, code, shape, no, yes):
    rows = [{"patient_id": patient, code: answer} for patient, answer in enumerate((no, yes, no))]
    if shape == "long":
        rows = [{"patient_id": row["patient_id"], "code": code, "value": row[code]} for row in rows]
    events, task = table_of(tmp_path, rows).frame(), {"index_event": "row", "window_hours": 0, "end_events": []}
    examples = build_examples(events, study_of(task | {"outcome": code}, {"static": {"age": ANY_NUMBER}}))
    assert examples.labels.tolist() == [0, 1, 0]
    ending = task | {"examples": "hourly", "window_hours": 5, "end_events": [code]}
    later = pl.concat([events, events_of(*((patient, 2, "age", 30.0) for patient in range(3)))])
    examples = build_examples(later, study_of(ending, {"static": {"age": ANY_NUMBER}}), labelled=False)
    assert examples.sizes().tolist() == [3, 1, 3]


@pytest.mark.parametrize(("no", "yes"), [(0, 1), ("no", "yes"), ("N", "Y"), ("none", "direct")])
def test_an_admission_that_did_not_happen_is_never_silently_taken_for_one(no, yes):
    rows = [row for at, answer in enumerate([no, yes]) for row in [(at, 0, "start"), (at, 5, "icu_admission", answer)]]
    task = {"window_hours": 0, "outcome": "icu_admission", "label": "occurs", "positive": [yes], "negative": [no]}
    study, tally = study_of(task | {"horizon_hours": 5}, {"static": {"age": ANY_NUMBER}}), Tally()
    labels = build_examples(events_of(*rows), study, tally=tally).labels.tolist()
    is_told = "icu_admission count as ids" in " ".join(problems(study, tally, Findings()))
    assert (labels, is_told) == (([1, 1], True) if no == "none" else ([0, 1], False))


@pytest.mark.parametrize(
    "code", [{"coding": [{"system": "http://loinc.org", "code": "95420-6"}]}, {"text": "ICU admission"}]
)
def test_an_observation_that_is_mapped_to_an_admission_can_say_no(tmp_path, code):
    patients = [{"resourceType": "Patient", "id": name} for name in "ab"]
    observed = {"resourceType": "Observation", "status": "final", "effectiveDateTime": "2020-01-02T10:00:00Z"}
    observed["code"] = code
    answers = [
        observed | {"id": one, "subject": {"reference": f"Patient/{one}"}, "valueBoolean": one == "b"} for one in "ab"
    ]
    (tmp_path / "all.ndjson").write_text("".join(json.dumps(one) + "\n" for one in patients + answers))
    mapping = Mapping.checked({"variables": {"icu_admission": {"loinc": ["95420-6"]}}}, "The mapping")
    starts = events_of(("a", 0, "start"), ("a", 175_680, "last_contact"), ("b", 0, "start"))
    events = pl.concat([read_events(tmp_path, "fhir", mapping=mapping).frame(), starts])
    task = {"window_hours": 0, "outcome": "icu_admission", "label": "occurs", "horizon_hours": 175_680}
    assert build_examples(events, study_of(task, {"static": {"age": ANY_NUMBER}})).labels.tolist() == [0, 1]


def test_no_variable_of_the_dictionary_or_a_template_is_taken_for_an_id():
    templates = ROOT / "shared/wardfed/study_files/templates"
    studies = [
        load_study(path.stem) for path in templates.glob("*.toml") if path.stem not in ("ecg-beats", "validation")
    ]
    names = {name for study in studies for name in (*study.variables.names, study.task.outcome, *study.task.include)}
    names |= {*built_in().variables, "admission_type_id", "admission_uric_acid", "patient_covid", "number_inpatient"}
    names |= {"hospital", "hospital_id", "sleep_disorder_no", "insurance", "id14"}
    study, tally = study_of({"window_hours": 0}, {"static": {"age": ANY_NUMBER}}), Tally()
    build_examples(events_of(*((1, 0, name, 7.0) for name in names - {"row"})), study, tally=tally)
    assert tally.ids == {"otherid", "icuadmission", "hospitaladmission"}


def test_the_check_says_why_a_column_is_hidden_and_the_mapping_can_show_it(tmp_path):
    made_up.write_tables(tmp_path, {"table": [{"patient_id": 1, "visit": "baseline"}]})

    def found(name, mapping):
        study, tally = (
            study_of({"index_event": "row", "window_hours": 0}, {"categories": {name: ["baseline"]}}),
            Tally(),
        )
        events = read_events(tmp_path, "table", mapping=Mapping.checked(mapping, "The mapping"))
        examples = build_examples(events.parts(), study, labelled=False, tally=tally)
        return examples.summaries.any(), " ".join(problems(study, tally, Findings()))

    is_seen, problem = found("visit", {})
    assert not is_seen
    assert "The values of visit count as ids" in problem
    assert found("visit_kind", {"variables": {"visit_kind": {"names": ["visit"]}}}) == (True, "")
