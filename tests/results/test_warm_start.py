import base64
from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.prediction.small_models import busy_model
from tests.services import Services
from tests.support import busy_weights, study_for, study_of
from wardfed.errors import UserError
from wardfed.learning.local import LocalData
from wardfed.learning.plan import Plan
from wardfed.learning.recipe import initial_state
from wardfed.models.inputs import Examples
from wardfed.models.weights import get_weights, set_weights
from wardfed.study.schema import Study
from wardfed.study_files.loading import load_study, template_path


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("models"), busy_model(study_for(3))
    model.save(folder / "exact")
    replace(model, privacy=Plan.of(model.study).privacy).save(folder / "private")
    return folder


def test_a_study_carries_its_start_and_finds_it_beside_its_file(models):
    text = template_path("icu-mortality").read_text().replace("[training]", '[training]\ninit = "private"')
    (models / "study.toml").write_text(text)
    study = Study.from_bytes(load_study(str(models / "study.toml")).to_bytes())
    np.testing.assert_allclose(initial_state(study)["weights"], busy_weights(study_for(3)), atol=1e-6)
    assert study.digest != load_study("icu-mortality").digest


def test_a_model_without_privacy_must_be_declared_public(models):
    with pytest.raises(UserError, match="trained without privacy"):
        study_for(3, f"training.init={models / 'exact'}")
    assert study_for(3, f'training.init={{model="{models / "exact"}", public=true}}').training.init


@pytest.mark.parametrize("change", ["model.width=32", "model.heads=2", "variables.static.age.weight=2"])
def test_a_start_whose_weights_mean_something_else_is_refused(models, change):
    with pytest.raises(UserError, match="other variables or another network"):
        study_for(3, f"training.init={models / 'private'}", change)


@pytest.mark.parametrize(
    ("weights", "cause"), [(bytes(8), "has 2 weights"), (np.float32("nan").tobytes(), "damaged"), (b"odd", "not valid")]
)
def test_a_damaged_start_is_refused_before_any_upload(weights, cause):
    with pytest.raises(UserError, match=cause):
        Plan.of(study_for(3, f'training.init={{source="{"0" * 64}", weights="{base64.b64encode(weights).decode()}"}}'))


@pytest.mark.long
def test_sites_need_no_file_to_start_from_it(models, events, tmp_path):
    study = study_for(2, f"training.init={models / 'private'}", "training.rounds=1", "training.learning_rate=1e-4")
    with Services(tmp_path, study, events) as services:
        services.start_the_rest()
        weights = get_weights(services.run().model.network())
    np.testing.assert_allclose(weights, busy_weights(study_for(3)), atol=2e-4)


@pytest.mark.parametrize("rows", [1, 3])
def test_weights_that_put_a_relu_on_the_last_bit_cannot_make_one_patient_count_for_many(rows):
    """The first layer gives zero for everyone, but for its rounding."""
    random, wide = np.random.default_rng(0), 4096
    variables = {"categories": {f"c{at}": [0, 1] for at in range(10)}, "count_earlier": False}
    study = study_of({"window_hours": 0, "examples": "each"}, variables, model={"kind": "dense", "hidden": [1, wide]})
    patients = np.repeat(np.arange(1000), rows)
    flags = np.eye(2, dtype=np.float32)[random.integers(0, 2, (len(patients), 10))].reshape(-1, 20)
    tokens, labels = np.zeros((len(patients), 1, 0), np.float32), np.ones(len(patients), np.float32)
    everyone = Examples(patients.astype(object), patients, flags, tokens, labels)

    def total(kept, weights):
        local = LocalData(study, everyone.take(kept), torch.device("cpu"))
        set_weights(local.network, weights)
        return local.sampled_gradient_sum(1.0, 0.01).numpy()

    for first in random.uniform(-1, 1, (3, 10)):
        later = np.repeat([1, 1e-3, 1e-2], wide)
        weights = np.r_[np.zeros(20), -10, np.repeat(first - first.mean(), 2), 0, later]
        for count in (17, 100, 1000):
            with_first, without = total(patients < count, weights), total((patients < count) & (patients > 0), weights)
            assert np.linalg.norm(with_first - without) <= 0.01 * 1.001
