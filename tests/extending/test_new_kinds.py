"""A new task and a new modality need one module and one line each."""

import numpy as np
import polars as pl
import pytest

from tests.extending.toys import REGISTRATION, walks
from tests.services import Services
from tests.support import study_of
from wardfed.errors import UserError
from wardfed.kinds import TASKS
from wardfed.study.schema import Study
from wardfed_client.rule import is_plain
from wardfed_coordinator import api

FALLS = {"kind": "count", "outcome": "falls", "most": 8, "window_hours": 1}
STRIDE = {"series": {"stride": {"normal": [1.0, 1.6], "plausible": [0, 3]}}}


def test_a_toy_task_and_a_toy_modality_train_through_real_services(tmp_path):
    tables = {"model": {"kind": "linear"}, "training": {"learning_rate": 0.2}, "evaluation": {"holdout": 0.3}}
    study = study_of(FALLS, {"gait": {}}, privacy={"epsilon": 3.0}, **tables)
    with Services(tmp_path, study, walks(3000)) as services:
        for name in study.members:
            services.start(name, REGISTRATION)
        services.start_the_rest()  # The aggregator need not know them.
        outcome = services.run()
    assert outcome.summary()["evaluation"]["figures"]["auroc"]["estimate"] > 0.75
    assert all(words in outcome.report() for words in ("held-out walks", "a value above 4.00"))

    outcome.save(tmp_path / "run")
    (unseen := walks(300, seed=1).filter(pl.col("code") != "frail")).write_parquet(tmp_path / "unseen.parquet")
    predicted = api.load_model(tmp_path / "run/model").predict(tmp_path / "unseen.parquet", format="events")
    both = predicted.join(unseen.filter(code="falls"), left_on="id", right_on="subject_id")
    assert len(both) == 300
    assert np.corrcoef(both["count"], both["numeric_value"])[0, 1] > 0.6


def test_a_new_kind_needs_a_person_to_approve_it():
    frail = {"outcome": "frail", "window_hours": 1}
    assert is_plain(study_of(frail, STRIDE))
    assert not is_plain(study_of(FALLS, STRIDE))
    assert not is_plain(study_of(frail, {"gait": {}}))


def test_a_site_without_the_kind_refuses_the_study():
    signed = study_of(FALLS, STRIDE).to_bytes()
    del TASKS["count"]
    with pytest.raises(UserError, match=r"task.*must be one of 'binary'"):
        Study.from_bytes(signed)


@pytest.mark.parametrize(
    ("tables", "cause"),
    [
        ({"model": {"mtsan": {"words": 8}}}, "model: unknown key 'mtsan'"),
        ({"model": {"kind": "linear", "width": 8}}, "model: unknown key 'width'"),
        ({"task": {"classes": [1, 2, 3]}}, "task: unknown key 'classes'"),
        ({"task": {"most": 3}}, "task: unknown key 'most'"),
        ({"variables": {"gait": {"leads": ["II"]}}}, "variables.gait: unknown key 'leads'"),
    ],
)
def test_a_study_holds_only_the_settings_of_its_own_kinds(tables, cause):
    task, variables = {"window_hours": 1} | tables.get("task", {}), tables.get("variables", STRIDE)
    with pytest.raises(UserError, match=cause):
        study_of(task, variables, model=tables.get("model", {}))
