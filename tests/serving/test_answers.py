"""What the service answers, beside the features that training makes of the same events."""

import json
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest
from fhir.resources.R4B.operationoutcome import OperationOutcome
from fhir.resources.R4B.riskassessment import RiskAssessment
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.stay_requests import as_bundle, as_record
from tests.learning.wards import ENCODER, multimodal_study
from tests.serving.running import save_untrained, serving
from tests.support import events_of, wardfed
from wardfed.data.synthetic import synthetic_icu_events
from wardfed.modalities.clinical.encoder import encoder_for
from wardfed.modalities.examples import build_examples
from wardfed.results.model import TrainedModel
from wardfed.study_files.encoder_files import EncoderFiles

PULSE = {"heart_rate": {"value": 110, "hour": 1}}


def as_in_training(folder, *rows):
    model = TrainedModel.load(folder)
    events = rows[0] if isinstance(rows[0], pl.DataFrame) else events_of(*((1, *row) for row in rows))
    examples = build_examples(events, model.study, labelled=False, encoder=encoder_for(model.study, None))
    return model.predict(examples).tolist()


def same(expected):
    return pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("request_of", [as_record, as_bundle])
def test_records_and_bundles_get_the_prediction_of_the_training_features(service, models, events, request_of):
    for patient in "123":
        stay = events.filter(pl.col("subject_id") == patient, pl.col("code") != "death_in_hospital")
        answer = service.answer("icu-mortality", request_of(stay), skip_invalid=True)
        assert [answer["probability"]] == same(as_in_training(models["icu-mortality"], stay))
        assert answer["id"] == patient
        why = answer["explanation"]
        assert why["prediction"] == same(answer["probability"])
        assert why["baseline"] + sum(one["contribution"] for one in why["contributions"]) == same(why["score"])


@given(st.lists(st.tuples(st.integers(-120, 3000), st.integers(30, 43)), max_size=8), st.integers(-12, 12))
def test_units_names_and_clocks_make_no_difference(service, models, readings, offset):
    readings = [(60, 39), *readings]
    start = datetime(2027, 3, 1, tzinfo=UTC)
    spelt = [
        {"value": f"{degrees * 1.8 + 32:.1f}", "unit": "[degF]", "time": (start + timedelta(minutes=at)).isoformat()}
        for at, degrees in readings
    ]
    local = f"{start + timedelta(hours=offset):%Y-%m-%dT%H:%M}{offset:+03}:00"
    answer = service.answer("icu-mortality", {"start": local, "values": {"8310-5": spelt, "Sex": "F", "pH": None}})
    rows = [(at / 60, "temperature", degrees) for at, degrees in readings]
    expected = as_in_training(models["icu-mortality"], (0, "icu_admission"), (0, "gender", 0), *rows)
    assert [answer["probability"]] == same(expected)
    assert any("outside hours 0 to 48" in note for note in answer["notes"]) == any(not 0 <= at <= 48 for at, *_ in rows)


def test_an_hourly_answer_is_for_the_hour_that_sees_the_last_value(service, models):
    pulses = [{"value": 80, "hour": 1}, {"value": 140, "hour": 2.5}]
    answer = service.answer("sepsis", {"values": {"heart_rate": pulses}})
    rows = (0, "icu_admission"), (1, "heart_rate", 80), (2.5, "heart_rate", 140), (3, "icu_discharge")
    assert answer["by_hour"] == same(as_in_training(models["sepsis"], *rows))
    assert (answer["hour"], answer["explanation"]["hour"], answer["probability"]) == (3, 3, answer["by_hour"][3])


def test_the_latest_of_several_stays_with_codes_and_levels(service, models):
    values = {"number_inpatient": 2, "insulin": "steady", "diagnosis": ["250.01", "428"]}
    answer = service.answer("readmission", {"earlier": 2, "values": values})
    own = [(0, "number_inpatient", 2), (0, "insulin", "Steady"), (0, "diagnosis", "250"), (0, "diagnosis", "428")]
    expected = as_in_training(models["readmission"], *((hour, "row") for hour in (-900, -500, 0)), *own)
    assert answer["probability"] == same(expected[-1])
    assert answer["notes"] == []


def test_a_value_and_classes(service, models):
    days = service.answer("length-of-stay", {"values": PULSE}, explain=False)
    assert [days["value"]] == same(
        as_in_training(models["length-of-stay"], (0, "icu_admission"), (1, "heart_rate", 110))
    )
    assert not {"probability", "explanation"} & days.keys()
    place = service.answer("place", {"values": {"frailty": 3, "age": 70, "stage": 1}})["probabilities"]
    (expected,) = as_in_training(models["place"], (0, "start"), (0, "frailty", 3), (0, "age", 70), (0, "stage", "1"))
    assert place == same(dict(zip(["home", "=ward", "3"], expected, strict=True)))


def test_what_was_not_used_or_was_assumed_is_said(service):
    answer = service.answer("icu-mortality", {"id": "<b>=1", "values": {"heart_rate": 90, "spo2": 97, "frailty": 2}})
    assert answer["id"] == "<b>=1"
    unread, assumed = answer["notes"]
    assert "does not read" in unread and "'spo2'" in unread and "'frailty'" in unread
    assert "hour 0: heart_rate" in assumed
    assert not answer["trained_with_privacy"]
    assert "without privacy" in answer["warnings"][-1]


def test_a_bundle_may_hold_other_codes_but_no_wrong_unit_and_one_patient(service, events):
    bundle, other = (as_bundle(events.filter(subject_id=one, code="heart_rate")) for one in "12")
    pulse = bundle["entry"][-1]["resource"]
    unknown = pulse | {"code": {"coding": [{"system": "http://loinc.org", "code": "99999-9"}]}}
    bundle["entry"] += [{"resource": unknown}, {"resource": {"resourceType": "Claim"}}]
    notes = " ".join(service.answer("icu-mortality", bundle)["notes"])
    assert "99999-9" in notes and "Claim" in notes

    def refusal(*entries):
        response = service.post("icu-mortality", bundle | {"entry": list(entries)}, format="fhir")
        assert response.status_code == 422
        return OperationOutcome.model_validate(response.json()).issue[0].diagnostics

    in_kilos = {"resource": pulse | {"valueQuantity": {"value": 80, "code": "kg"}}}
    assert refusal(*bundle["entry"], in_kilos).startswith("heart_rate: 1 value is in a unit")
    assert "2 patients" in refusal(*bundle["entry"], *other["entry"])
    assert "no icu_admission" in refusal(bundle["entry"][0], *bundle["entry"][2:])
    assert "no FHIR Patient" in refusal(*bundle["entry"][1:])


@pytest.mark.parametrize("model", ["icu-mortality", "sepsis", "length-of-stay", "place"])
def test_a_risk_assessment_is_valid_and_in_percent(service, model):
    record = {"id": "a b", "values": PULSE | {"age": 70}}
    plain = service.answer(model, record)
    response = service.client.post(f"/models/{model}/predict", json=record, headers={"Accept": "application/fhir+json"})
    assert response.headers["content-type"] == "application/fhir+json"
    assessment = RiskAssessment.model_validate(response.json())
    assert assessment.subject.identifier.value == "a b"
    first = assessment.prediction[0]
    if "value" in plain:
        assert float(first.extension[0].valueDecimal) == same(plain["value"])
    else:
        shares = sorted(plain.get("probabilities", {}).values(), reverse=True) or [plain["probability"]]
        assert [float(one.probabilityDecimal) / 100 for one in assessment.prediction] == same(shares)
    assert plain["explanation"]["contributions"][0]["variable"] in first.rationale
    assert any("without privacy" in note.text for note in assessment.note)


def test_models_list_their_variables_and_openapi_is_whole(service, models):
    assert [one["model"] for one in service.client.get("/models").json()] == list(models)
    variables = {one["name"]: one for one in service.client.get("/models/icu-mortality").json()["variables"]}
    assert variables["heart_rate"].items() >= {"unit": "/min", "plausible": [10, 300]}.items()
    assert "8867-4" in variables["heart_rate"]["loinc"]
    assert variables["gender"]["levels"] == [0, 1]
    description = service.client.get("/openapi.json").json()
    schemas = description["components"]["schemas"]
    named = {part.partition('"')[0] for part in json.dumps(description).split("#/components/schemas/")[1:]}
    assert {"Record", "Reading", "Answer", "Refusal"} <= named <= schemas.keys()
    assert "probability" in service.answer("icu-mortality", schemas["Record"]["examples"][0])
    assert service.client.get("/docs").status_code == 404


def test_predict_keeps_an_empty_row_and_names_what_it_passed_over(models, tmp_path):
    stays = [(patient, 0, *event) for patient in "12" for event in [("icu_admission",), ("age", 70)]]
    pulses = [("1", hour, "heart_rate", 80 if hour else 8000) for hour in range(9)]
    events_of(*stays, *pulses, ("2", 1, "hart_rate", 80)).write_parquet(data := tmp_path / "events.parquet")
    result = wardfed(
        "predict", models["icu-mortality"], "--data", data, "--format", "events", "--out", tmp_path / "p.csv"
    )
    assert result.returncode == 0, result.stderr
    _, first, second = (tmp_path / "p.csv").read_text().splitlines()
    assert first.startswith("1,0.") and second == "2,"
    for note in ("heart_rate: 1 value is impossible", "does not read: 'hart_rate'", "left empty"):
        assert note in result.stderr


@pytest.mark.long
def test_notes_are_embedded_within_a_limit(tmp_path):
    study = multimodal_study(EncoderFiles.fetch(ENCODER))
    folder, note = save_untrained(study, tmp_path / "model"), "Septic shock, on pressors."
    with serving(tmp_path, f"notes={folder}") as service:
        answer = service.answer("notes", {"values": {"note": {"value": note, "hour": 1}}})
        assert [answer["probability"]] == same(as_in_training(folder, (0, study.task.index_event), (1, "note", note)))
        assert service.post("notes", {"values": {"note": note * 10_000}}).status_code == 413


@pytest.mark.long
def test_answers_carry_the_threshold_and_say_when_a_model_is_no_better_than_chance(tmp_path):
    events = synthetic_icu_events(6000)
    is_outcome = pl.col("code") == "death_in_hospital"
    shuffled = events.filter(is_outcome).with_columns(pl.col("numeric_value").shuffle(0))
    for name, data in {"real": events, "chance": pl.concat([events.filter(~is_outcome), shuffled])}.items():
        data.write_parquet(path := tmp_path / f"{name}.parquet")
        options = "--format", "events", "--no-privacy", "--set", "evaluation.holdout=0.3", "--out", tmp_path / name
        assert wardfed("simulate", "icu-mortality", "--data", path, *options).returncode == 0
    with serving(tmp_path, *(f"{name}={tmp_path / name}/model" for name in ("real", "chance"))) as service:
        real, chance = (service.answer(name, {"values": PULSE}) for name in ("real", "chance"))
    assert real["threshold"] == TrainedModel.load(tmp_path / "real/model").threshold
    assert real["flagged"] == (real["probability"] >= real["threshold"])
    assert real["typical_probability"] == pytest.approx(shuffled["numeric_value"].mean(), abs=0.03)
    assert (real["better_than_chance"], chance["better_than_chance"]) == (True, False)
    assert "no better than chance" in chance["warnings"][0]
