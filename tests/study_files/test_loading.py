import copy
import tomllib

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support import mutations_of, study_for
from wardfed.errors import UserError
from wardfed.study.schema import Study
from wardfed.study_files.loading import TEMPLATES, load_study, template_path

TEMPLATE = template_path("icu-mortality").read_text()


def assert_sites_read_the_same(study):
    """Fails outright if they would refuse it, since the callers take a UserError for a clear refusal of the input."""
    try:
        assert Study.from_bytes(study.to_bytes()).model_dump() == study.model_dump()
    except UserError as error:
        pytest.fail(str(error))


def test_overrides_take_numbers_words_and_lists():
    study = load_study("icu-mortality", ["privacy.epsilon=1", "training.algorithm = FedAvg", "members=['a', 'b']"])
    assert (study.privacy.epsilon, study.training.algorithm, study.members) == (1.0, "fedavg", ["a", "b"])


def test_the_digest_follows_the_meaning_and_not_the_spelling(tmp_path):
    path = tmp_path / "study.toml"
    path.write_bytes(("\ufeff# Ours\n" + TEMPLATE.replace("= 6.0", "= 6").replace("\n", "\r\n")).encode())
    digest = load_study("icu-mortality").digest
    assert load_study(str(path)).digest == digest
    assert load_study(str(path), ["variables.series.ph.normal=[7.3, 7.5]"]).digest != digest


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("privacy.epsilom=1", "privacy: unknown key 'epsilom' .did you mean 'epsilon'"),
        ("privacy.epsilon=0", "privacy.epsilon: .*greater than"),
        ("privacy.epsilon=nan", "privacy.epsilon: .*finite"),
        ("privacy.epsilon=1,6", "privacy.epsilon: .*number .got '1,6'"),
        ("privacy.epsilon=true", "privacy.epsilon: .*number"),
        ("privacy.unit=stay", "privacy.unit: .*'patient'"),
        ("training.algorithm=sgd", "'fedsgd' or 'fedavg'"),
        ("training.rounds=1000000", "training.rounds"),
        ("model.heads=3", "must divide width"),
        ("task.token_hours=5", "must divide the window"),
        ("task.outcome=lactate", "cannot also be an input"),
        ("variables.series.ph.normal=[8, 7]", "ph.normal: .*low below high"),
        ("variables.series.ventilated.log=true", "above 0"),
        ("members=['a']", "at least 2 sites"),
        ("members=['a', 'a']", "named twice"),
        ("members=['a', '../b']", "members.1"),
        ("format_version=3", "format_version"),
        ("epsilon", "KEY=VALUE"),
        ("name.first=x", "is a value"),
    ],
)
def test_a_wrong_key_or_value_is_named(override, message):
    with pytest.raises(UserError, match=message):
        load_study("icu-mortality", [override])


def test_problems_are_reported_together():
    with pytest.raises(UserError, match=r"(?s)training\.rounds.*privacy\.delta"):
        load_study("icu-mortality", ["privacy.delta=1", "training.rounds=0"])


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"name = ", "not valid TOML"), (b"\xff", "UTF-8"), (b"a = " + b"[" * 9999, "deeply"), (b"#" * 2**21, "limit")],
    ids=range(4),
)
def test_an_unreadable_file_is_named(tmp_path, content, message):
    (tmp_path / "study.toml").write_bytes(content)
    with pytest.raises(UserError, match=rf"study\.toml.*{message}"):
        load_study(str(tmp_path / "study.toml"))


@given(
    st.sampled_from(["privacy", "privacy.epsilon", "task.window_hours", "variables.series.ph", "members", "model"]),
    st.text("01.-e[]{}=,'a\n", max_size=8),
)
def test_any_override_gives_a_study_or_a_clear_error(key, value):
    try:
        assert_sites_read_the_same(load_study("icu-mortality", [f"{key}={value}"]))
    except UserError as error:
        assert key.split(".")[0] in str(error)


@pytest.mark.parametrize(("sites", "colluders", "least"), [(2, 1, 2), (3, 1, 3), (5, 1, 3), (5, 2, 4), (20, 1, 11)])
def test_the_least_roster_is_a_majority_that_hides_each_site(sites, colluders, least):
    assert study_for(sites, f"privacy.colluders={colluders}").least_roster == least


@pytest.mark.parametrize("least", [2, 6])
def test_a_least_roster_out_of_reach_is_refused(least):
    with pytest.raises(UserError, match="least_sites must be from 3 to the number of sites, 5"):
        study_for(5, "privacy.colluders=2", f"privacy.least_sites={least}")


@settings(max_examples=400)
@given(mutations_of(study_for(3).to_bytes()))
def test_any_damage_to_a_proposed_study_gives_a_study_or_a_clear_error(content):
    try:
        study = Study.from_bytes(content)
    except UserError:
        return
    assert study.to_bytes() == content
    assert Study.from_bytes(study.model_dump_json()).model_dump() == study.model_dump()


@settings(max_examples=200, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(content=mutations_of(TEMPLATES["icu-mortality"].read_bytes()))
def test_any_damage_to_a_study_file_gives_a_study_or_a_clear_error(tmp_path, content):
    (tmp_path / "study.toml").write_bytes(content)
    try:
        assert_sites_read_the_same(load_study(str(tmp_path / "study.toml")))
    except UserError as error:
        assert "study.toml" in str(error)


def test_a_dict_gives_the_study_that_a_file_and_its_overrides_give():
    table = tomllib.loads(TEMPLATE)
    table["privacy"] |= {"colluders": 2}
    before = copy.deepcopy(table)
    pairs = ["privacy.colluders=2", "privacy.epsilon=0.5", "variables.static.age.plausible=[1, 99]", "name='12'"]
    expected = load_study("icu-mortality", [*pairs, "evaluation.subgroups.gender={}"])
    dotted = {"privacy.epsilon": np.float32(0.5), "variables.static.age.plausible": (1, 99), "privacy": {}}
    nested = {"privacy": {"epsilon": 0.5}, "variables.static": {"age": {"plausible": np.array([1, 99])}}}
    for overrides in (dotted, nested):
        assert load_study(table, overrides | {"name": "12", "evaluation": {"subgroups": {"gender": {}}}}) == expected
    assert table == before
