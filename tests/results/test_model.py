import json
from dataclasses import replace
from importlib.metadata import version

import numpy as np
import pytest

from tests.support import busy_weights, study_for
from wardfed.errors import UserError
from wardfed.learning.plan import Plan
from wardfed.learning.recipe import initial_state
from wardfed.results.model import TrainedModel
from wardfed.study.schema import Study


@pytest.fixture(scope="module")
def model():
    study = study_for(3)
    return Plan.of(study).result_from(initial_state(study).updated(weights=busy_weights(study) / 3))


def test_a_saved_model_loads_whole(model, tmp_path):
    model.save(tmp_path)
    assert TrainedModel.load(tmp_path) == model


def test_a_saved_model_keeps_the_bytes_that_were_signed(model, tmp_path):
    table = json.loads(model.study.to_bytes())
    del table["title"]
    signed = json.dumps(table, indent=1).encode()
    replace(model, study=Study.from_bytes(signed)).save(tmp_path)
    assert TrainedModel.load(tmp_path).study.to_bytes() == signed
    description = json.loads((tmp_path / "model.json").read_text())
    assert (description["format_version"], description["wardfed_version"]) == (2, version("wardfed"))
    assert description["study"] == table


def test_a_prediction_does_not_depend_on_the_rest_of_the_batch(model, examples):
    np.testing.assert_allclose(model.predict(examples.take(np.arange(12))), model.predict(examples)[:12], atol=1e-6)


def test_the_order_of_tokens_matters(model, examples):
    swapped = replace(examples, tokens=examples.tokens[:, [1, 0, *range(2, 12)]])
    assert np.abs(model.predict(swapped) - model.predict(examples)).max() > 1e-6


def edited(change):
    def edit(content):
        description = json.loads(content)
        change(description)
        return json.dumps(description).encode()

    return edit


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("weights.safetensors", lambda content: content[:-1] + bytes([content[-1] ^ 1]), "damaged"),
        ("model.json", lambda content: content[:100], "model.json is damaged"),
        ("model.json", lambda content: b"[]", "model.json is damaged"),
        ("model.json", edited(lambda model: model.update(format_version=3)), "version 3.*Upgrade"),
        ("model.json", edited(lambda model: model.update(signed_study=model["signed_study"] + " ")), "damaged"),
        ("model.json", lambda content: content.replace(b'"study": {', b'"study": {"name": "other",'), "damaged"),
        ("model.json", edited(lambda model: model["study"]["model"].update(width=32)), "damaged"),
        ("model.json", lambda content: content.replace(b"7.35", b"7.15"), "damaged"),
    ],
)
def test_a_damaged_or_newer_folder_is_refused(model, tmp_path, name, damage, message):
    model.save(tmp_path)
    (tmp_path / name).write_bytes(damage((tmp_path / name).read_bytes()))
    with pytest.raises(UserError, match=message):
        TrainedModel.load(tmp_path)


def test_a_model_past_the_limit_is_refused_before_it_is_built():
    with pytest.raises(UserError, match="limit is 10,000,000"):
        Plan.of(study_for(3, "model.width=2048", "model.layers=24"))
