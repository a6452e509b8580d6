"""A survival study from a table to a served risk, through real services."""

import json

import numpy as np
import polars as pl
import pytest

from tests.serving.running import serving
from tests.support import wardfed
from tests.tasks.lifetimes import lifetimes
from wardfed_coordinator import api


def test_a_table_of_follow_up_becomes_a_served_risk_by_the_horizon(tmp_path):
    random = np.random.default_rng(0)
    marker = random.normal(50, 10, 6000).round(1)
    scores = (marker - 50) / 10 - 0.7
    years, died = lifetimes(scores, random, shape=0.7)
    table = pl.DataFrame({"id": range(6000), "marker": marker, "days": (365 * years).round(), "died": died.astype(int)})
    table.write_csv(data := tmp_path / "cohort.csv")
    study, run = tmp_path / "study.toml", tmp_path / "run"
    wardfed("study", "new", "--from", data, "--outcome", "died", "--time", "days", "--horizon", 365, "--out", study)

    simulated = wardfed("simulate", study, "--data", data, "--sites", 2, "--set", "training.rounds=20", "--out", run)
    assert simulated.returncode == 0, simulated.stderr
    evaluation = json.loads((run / "summary.json").read_text())["evaluation"]
    assert evaluation["better_than_chance"]
    for text in simulated.stdout, (run / "report.html").read_text():
        assert all(words in text for words in ("C-index", "Kaplan-Meier", "risk of died by days = 365"))
        assert f"{evaluation['figures']['concordance']['estimate']:.3f}" in text
        assert "AUROC" not in text

    risks = api.load_model(run / "model").predict(table["id", "marker"]).sort(pl.col("id").cast(int))
    assert risks.columns == ["id", "probability"]
    assert np.abs(risks["probability"].to_numpy() + np.expm1(-np.exp(scores))).mean() < 0.05
    with serving(tmp_path, run / "model") as service:
        answer = service.answer("died", {"values": {"marker": marker[0]}})
    assert answer["probability"] == pytest.approx(risks["probability"][0], abs=1e-5)
    assert answer["outcome"] == "died by days = 365"
