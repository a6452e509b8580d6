import json

import numpy as np
import pytest

from tests.prediction.small_models import NOTES, busy_model, examples_of, small_events, small_study
from tests.support import ROOT, events_of
from wardfed.errors import RunFailed, UserError
from wardfed.models.inputs import summary_width
from wardfed.prediction import onnx_export
from wardfed.prediction.onnx_export import export_onnx
from wardfed.prediction.onnx_inputs import column_names, feed_of

onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")

LONG = [("hourly", kind) for kind in ("linear", "transformer", "cnn")] + [("each", "lstm"), ("multi-class", "cnn")]
LONG += [("survival", "transformer"), ("hourly classes", "lstm")]


@pytest.mark.parametrize(
    ("task", "kind"),
    [
        ("regression", "linear"),
        *(pytest.param(*one, marks=pytest.mark.long) for one in LONG),
    ],
)
def test_onnx_runtime_gives_the_models_predictions(task, kind, tmp_path):
    scaling = "reference" if kind == "transformer" else "z-score"
    study = small_study(task, kind, NOTES | {"scaling": scaling}, layers=5 if kind == "cnn" else 1)
    model, examples = busy_model(study), examples_of(study, small_events(5, notes=True))
    export_onnx(model, path := tmp_path / "model.onnx")
    onnx.checker.check_model(path, full_check=True)
    session, feed = onnxruntime.InferenceSession(path), feed_of(study, examples)
    np.testing.assert_allclose(session.run(None, feed.inputs)[0][feed.places], model.predict(examples), 1e-5, 1e-6)
    axes = ["batch", "hours"] if study.task.is_hourly else ["batch"]
    assert all(one.shape[: len(axes)] == axes for one in session.get_inputs())
    facts = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
    assert type(study).checked(facts["wardfed.study"], "") == study
    assert {one.name: one.shape[-1] for one in session.get_inputs()} == {
        name: len(columns) for name, columns in facts["wardfed.inputs"].items()
    }
    assert (facts["wardfed.covered_by_epsilon"], facts["wardfed.privacy"]) == (False, None)
    assert str(ROOT).encode() not in path.read_bytes()


def test_each_column_is_named_for_what_it_holds():
    study = small_study("hourly", variables=NOTES)
    rows = [(1, 0, "start"), (1, 0, "heart_rate", 120), (1, 0, "gender", 1), (1, 0, "diagnosis", "N17")]
    examples, names = examples_of(study, events_of(*rows)), column_names(study)
    assert len(set(names["summaries"]) - {""}) == summary_width(study)
    summaries = dict(zip(names["summaries"], examples.summaries[0], strict=True))
    assert {name for name, value in summaries.items() if value and not name.startswith(("heart_rate.", "totals."))} == {
        "gender=1",
        "diagnosis=N17",
    }
    assert summaries["heart_rate.last"] == 1
    assert np.array(names["tokens"])[examples.tokens[0, 0] != 0].tolist() == ["heart_rate.mean", "heart_rate.measured"]


def test_a_graph_that_differs_is_not_kept_and_only_an_export_is_overwritten(tmp_path, monkeypatch):
    model, other = (busy_model(small_study("binary", "linear", logit_offset=offset)) for offset in (0, 0.001))
    export_onnx(other, path := tmp_path / "model.onnx")
    content = path.read_bytes()
    monkeypatch.setattr(onnx_export, "_converted", lambda _: content)
    export_onnx(other, path)
    with pytest.raises(RunFailed, match="differs"):
        export_onnx(model, tmp_path / "wrong.onnx")
    (notes := tmp_path / "notes.txt").write_text("Keep this.")
    with pytest.raises(UserError, match="not an earlier export"):
        export_onnx(other, notes)
    assert sorted(tmp_path.iterdir()) == [path, notes]


def test_a_missing_package_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_export, "find_spec", lambda name: name != "onnxscript")
    with pytest.raises(UserError, match=r"needs onnxscript.*wardfed\[onnx\]"):
        export_onnx(busy_model(small_study()), tmp_path / "model.onnx")
