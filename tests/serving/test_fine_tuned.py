import polars as pl
import pytest
import torch

from benchmarks.stay_requests import as_record
from tests.serving.running import serving
from wardfed.learning.fine_tuning import fine_tune
from wardfed.modalities.examples import build_examples
from wardfed.results.model import TrainedModel


@pytest.mark.long
def test_a_blend_is_served_and_explained(models, events, tmp_path):
    shared = TrainedModel.load(models["icu-mortality"])
    tuned = fine_tune(shared, build_examples(events, shared.study), torch.device("cpu"), 1)
    assert tuned.own_share > 0
    tuned.model.save(tmp_path / "blend")
    stay = events.filter(pl.col("subject_id") == "1", pl.col("code") != "death_in_hospital")
    with serving(tmp_path, tmp_path / "blend") as service:
        answer = service.answer("icu-mortality", as_record(stay), skip_invalid=True)
    (expected,) = tuned.model.predict(build_examples(stay, shared.study, labelled=False))
    assert answer["probability"] == pytest.approx(expected, abs=1e-5)
    why = answer["explanation"]
    assert why["baseline"] + sum(one["contribution"] for one in why["contributions"]) == pytest.approx(why["score"])
