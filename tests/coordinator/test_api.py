import json
import re
import runpy
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pandas as pd
import polars as pl
import pytest

from tests.prediction.small_models import busy_model, examples_of, small_study
from tests.support import ROOT, events_of
from wardfed_coordinator import api

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

EXAMPLES = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python-api.md").read_text(), re.DOTALL)
COLUMNS = ["patient_id", "hours", "code", "value", "unit"]
STAY = [
    ("a", 0, "start", None, None),
    ("a", 0, "age", 81, None),
    ("a", 2, "heart_rate", 128, "/min"),
    ("a", 9, "lactate", 6.125, "mmol/L"),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    busy_model(small_study()).save(folder := tmp_path_factory.mktemp("model"))
    return folder


@pytest.fixture(scope="module")
def model(folder):
    with pytest.warns(UserWarning) as caught:
        model = api.load_model(folder)
    assert any("without privacy" in str(one.message) for one in caught)
    return model


def long_frame(*more):
    return pd.DataFrame([*STAY, *more], columns=COLUMNS)


def test_every_shape_of_frame_gives_the_same_number(model, tmp_path, monkeypatch):
    trained = busy_model(small_study())
    expected = trained.predict(examples_of(trained.study, events_of(*STAY, ("a", 0, "gender", 0)))).item()
    mixed = long_frame(("a", 0, "sex", "female", None))
    start = datetime(2027, 3, 1, 8, tzinfo=UTC)
    dated = mixed.assign(time=[start + timedelta(hours=hour) for hour in mixed["hours"]]).drop(columns="hours")
    wide = {"mrn": ["a"] * 3, "hours": [0, 2, 9], "start": [1, None, None], "Age": [81, None, None]}
    wide |= {"sex": ["F", None, None], "HR": [None, 128, None], "Lactate (mmol/L)": [None, None, 6.125]}
    mixed.to_csv(tmp_path / "stay.csv", index=False)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    for data in (
        mixed,
        mixed.set_index("patient_id"),
        dated,
        pd.DataFrame(wide).convert_dtypes(),
        pl.DataFrame(wide),
        tmp_path / "stay.csv",
    ):
        assert model.predict(data).rows() == [("a", pytest.approx(expected, abs=1e-6))]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (("a", 3, "lactat", 4, None), "'lactat' is an unknown variable. Did you mean 'lactate'"),
        (("a", 3, "lactate", 4, "kg"), "lactate: .*unit.*'kg'"),
        (("a", 3, "heart_rate", 9000, None), "heart_rate: .*impossible"),
        (("a", 3, "heart_rate", "fast", None), "heart_rate: .*'fast'"),
        (("a", "soon", "heart_rate", 80, None), "unreadable time"),
        (("b", 0, "start", None, None), "measured for 'b'"),
    ],
)
@pytest.mark.parametrize("call", ["predict", "explain", "onnx_inputs"])
def test_a_fault_in_a_frame_is_refused_by_name(model, call, row, message):
    with pytest.raises(api.UserError, match=message):
        getattr(model, call)(long_frame(row))


def test_without_strict_a_fault_is_a_warning_and_an_empty_record_gets_no_number(model):
    frame = long_frame(("a", 3, "heart_rate", 9000, None), ("b", 0, "start", None, None))
    with pytest.warns(api.RecordsWarning) as caught:
        assert model.predict(frame, strict=False).rows() == [
            pytest.approx(model.predict(long_frame()).row(0)),
            ("b", None),
        ]
        assert [one.id for one in model.explain(frame, strict=False)] == ["a"]
        assert model.onnx_inputs(frame, strict=False).rows.rows() == [("a",)]
        with pytest.raises(api.UserError, match="measured for 'b'"):
            model.explain(frame, "b", strict=False)
    assert any("heart_rate: " in str(one.message) and one.filename == __file__ for one in caught)


def test_a_known_variable_that_the_model_does_not_read_is_no_fault(model):
    with pytest.warns(api.RecordsWarning, match="does not read.*sodium"):
        assert model.predict(long_frame(("a", 3, "sodium", 140, None))).equals(model.predict(long_frame()))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"age": 3}, "not a dict"),
        (pd.DataFrame(columns=COLUMNS), "the data frame: It has a header and no rows"),
        (pd.DataFrame(), "the data frame"),
        (pd.DataFrame([[1, 2]], columns=["age", "age"]), "two columns named 'age'"),
        (pd.DataFrame(STAY[1:], columns=COLUMNS), "index event, start"),
    ],
)
def test_what_is_no_table_of_stays_is_refused(model, data, message):
    with pytest.raises(api.UserError, match=message):
        model.predict(data)


def test_a_damaged_or_newer_model_is_refused(folder, tmp_path):
    description = json.loads((folder / "model.json").read_text())
    (tmp_path / "weights.safetensors").write_bytes((folder / "weights.safetensors").read_bytes()[:-4])
    for change, message in (({}, "damaged"), ({"format_version": 3}, "Upgrade")):
        (tmp_path / "model.json").write_text(json.dumps(description | change))
        with pytest.raises(api.UserError, match=message):
            api.load_model(tmp_path)


def test_the_pages_example_runs(tmp_path, monkeypatch):
    pytest.importorskip("onnxruntime")
    monkeypatch.chdir(tmp_path)
    exec(EXAMPLES[0], names := {})
    (risk,) = names["risk"]["probability"]
    assert names["same_risk"].tolist() == [pytest.approx(risk, abs=1e-5)]
    assert names["explanation"].prediction == pytest.approx(risk, abs=1e-5)
    assert names["run"].model.predict(names["stay"]).equals(names["risk"])
    facts = names["onnxruntime"].InferenceSession("model.onnx").get_modelmeta().custom_metadata_map
    assert json.loads(facts["wardfed.privacy"]) == names["run"].summary["privacy"]
    assert json.loads(facts["wardfed.threshold"]) == names["model"].threshold


def test_the_pages_draft_is_simulated_in_silence(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    unknown = pl.when(pl.int_range(pl.len()) >= 3).then("readmitted")
    discharges = runpy.run_path(ROOT / "examples/tutorial/make_discharges.py")["discharges"]
    discharges().head(600).with_columns(unknown).write_csv("discharges.csv")
    exec(EXAMPLES[1], names := {"api": api, "pd": pd})
    assert capfd.readouterr() == ("", "")
    run = names["run"]
    assert run.notes == ["3 examples are left out: no outcome is recorded."]
    assert (run.model.study.name, run.model.study.privacy.epsilon) == ("readmission-pilot", 1)
    assert "sex" not in run.model.study.variables.names


@pytest.mark.parametrize(
    ("study", "overrides", "message"),
    [
        (7, (), "study must be"),
        ("stroke", "privacy.epsilon=1", "must be a list"),
        ("stroke", [("privacy.epsilon", 1)], "must be a list"),
        ("stroke", {"privacy.epsilon": {1}}, "it has a set"),
        ("stroke", {"privacy": {"epsilom": 1}}, "did you mean 'epsilon'"),
        ({"name": "a"}, (), "task: Field required"),
    ],
)
def test_a_study_or_overrides_of_the_wrong_shape_are_refused(study, overrides, message):
    with pytest.raises(api.UserError, match=message):
        api.simulate(study, long_frame(), overrides=overrides)


@pytest.mark.long
def test_a_simulation_through_services_leaves_a_notebooks_process_as_it_was(events, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    (shadow := tmp_path / "numpy.py").write_text("raise SystemExit")
    handlers = list(map(signal.getsignal, signal.Signals))
    with ThreadPoolExecutor() as threads:  # Only the main thread may set a handler.
        run = threads.submit(
            api.simulate, "icu-mortality", events, sites=3, overrides=["training.rounds=2"], quiet=True
        ).result()
    assert capfd.readouterr() == ("", "")
    assert (run.summary["rounds"], len(run.summary["signed_by"])) == (2, 3)
    assert run.model.study.name == "icu-mortality"
    assert list(map(signal.getsignal, signal.Signals)) == handlers
    assert list(Path().iterdir()) == [Path(shadow.name)]
