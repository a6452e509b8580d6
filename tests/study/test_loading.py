import pytest
from hypothesis import given
from hypothesis import strategies as st

from wardfed.errors import UserError
from wardfed.study.loading import load_study, template_path

TEMPLATE = template_path("icu-mortality").read_text()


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
        ("task.token_hours=5", "must divide window_hours"),
        ("task.outcome=lactate", "cannot also be an input"),
        ("variables.series.ph.normal=[8, 7]", "ph.normal: .*low below high"),
        ("variables.series.ventilated.log=true", "above 0"),
        ("members=['a']", "at least 2 sites"),
        ("members=['a', 'a']", "named twice"),
        ("members=['a', '../b']", "members.1"),
        ("format_version=2", "format_version"),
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
        assert load_study("icu-mortality", [f"{key}={value}"]).digest
    except UserError as error:
        assert key.split(".")[0] in str(error)
