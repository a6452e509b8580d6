import json
import shutil

import numpy as np
import polars as pl
import pytest
import safetensors.numpy
from polars.testing import assert_frame_equal

from tests.released.fixtures import RELEASED, read_json, released_part
from wardfed.analyses.analysis import findings_in
from wardfed.errors import UserError
from wardfed.models.inputs import Examples
from wardfed.results.model import TrainedModel
from wardfed.results.result import Result
from wardfed.study.schema import Study, Training
from wardfed_coordinator import api

MODELS, EXPECTED = RELEASED / "models", read_json("models/expected.json")
TRAINED = [name for name, one in EXPECTED.items() if "predictions" in one]
FROM_RECORDS = [name for name in TRAINED if "records" in EXPECTED[name]]


class LaterTraining(Training):
    added_key: int = 7
    momentum: float = 0.1


class LaterStudy(Study):
    added_key: str = "new"
    training: LaterTraining = LaterTraining()


def assert_released_digests(model, name):
    assert model.study.digest.hex() == EXPECTED[name]["study_digest"]
    assert model.digest.hex() == EXPECTED[name]["digest"]


@pytest.mark.parametrize("name", EXPECTED)
def test_a_model_keeps_its_digest_and_its_keys_when_saved_again(name, tmp_path):
    assert_released_digests(model := Result.load(MODELS / name), name)
    model.save(tmp_path)
    assert_released_digests(Result.load(tmp_path), name)
    released, again = (json.loads((folder / "model.json").read_text()) for folder in (MODELS / name, tmp_path))
    assert released_part(again, released) == released | {key: again[key] for key in ("format_version", "checksum")}


@pytest.mark.parametrize("name", EXPECTED)
def test_a_model_keeps_its_digest_after_a_release_adds_a_key_and_changes_a_default(name, tmp_path, monkeypatch):
    momentum = Result.load(MODELS / name).study.training.momentum
    monkeypatch.setattr("wardfed.results.result.Study", LaterStudy)
    Result.load(MODELS / name).save(tmp_path)
    for model in map(Result.load, (MODELS / name, tmp_path)):
        training = model.study.training
        assert (model.study.added_key, training.added_key, training.momentum) == ("new", 7, momentum)
        assert_released_digests(model, name)


def test_laying_a_model_out_anew_keeps_its_digest_and_editing_it_is_refused(tmp_path):
    shutil.copytree(MODELS / (name := "binary-transformer"), tmp_path, dirs_exist_ok=True)
    description = read_json(f"models/{name}/model.json")
    (tmp_path / "model.json").write_text(json.dumps(description))
    assert_released_digests(Result.load(tmp_path), name)
    description["study"]["privacy"]["epsilon"] = 1.0
    (tmp_path / "model.json").write_text(json.dumps(description))
    with pytest.raises(UserError, match="damaged or was edited"):
        TrainedModel.load(tmp_path)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", FROM_RECORDS)
def test_a_model_predicts_the_same_from_records(name):
    found = api.load_model(MODELS / name).predict(MODELS / EXPECTED[name]["records"], format="events")
    expected = pl.DataFrame(EXPECTED[name]["predictions"])
    if weights := getattr(task := TrainedModel.load(MODELS / name).study.task, "class_weights", None):
        # The release left the class weights in its probabilities.
        odds = [pl.col(one) / weight for one, weight in zip(task.class_names, weights, strict=True)]
        expected = expected.with_columns(one / pl.sum_horizontal(odds) for one in odds)
    assert_frame_equal(found, expected, check_dtypes=False, abs_tol=1e-5, rel_tol=1e-5)


@pytest.mark.parametrize("name", sorted({*TRAINED} - {*FROM_RECORDS}))
def test_a_model_of_text_predicts_the_same_from_features(name):
    arrays = safetensors.numpy.load_file(MODELS / name / "examples.safetensors")
    found = TrainedModel.load(MODELS / name).predict(Examples(arrays["patients"].astype(object), **arrays))
    np.testing.assert_allclose(found, EXPECTED[name]["predictions"], atol=1e-5)


@pytest.mark.parametrize("name", TRAINED)
def test_a_model_keeps_its_threshold_and_its_evaluation(name):
    model = TrainedModel.load(MODELS / name)
    auroc = model.evaluation()["figures"]["auroc"]
    assert model.threshold == EXPECTED[name]["threshold"]
    if name in ("beats-danin", "documents-mtsan", "notes"):  # Their intervals span most of chance to perfect.
        assert auroc is None
    else:
        assert auroc["estimate"] == pytest.approx(EXPECTED[name]["auroc"], abs=1e-3)


def test_a_model_keeps_the_bound_that_its_evaluation_was_planned_with():
    assert TrainedModel.load(MODELS / "each-cnn").study.most_scored_examples == 8


def test_a_feasibility_study_keeps_its_findings():
    found, expected = findings_in(Result.load(MODELS / "feasibility"), 3), EXPECTED["feasibility"]["estimates"]
    assert found["patients"] == pytest.approx(expected["patients"])
    for part in ("outcome", "coverage"):
        assert found[part] == {name: pytest.approx(interval) for name, interval in expected[part].items()}
