import json

import numpy as np
import polars as pl
import pytest

from tests.modalities.ecg.hearts import PATTERN, beat_study, examples_in, seeded_dropout, write_record
from tests.support import assert_mistake, study_of, wardfed
from wardfed.errors import UserError
from wardfed.learning.in_process import train_in_process
from wardfed.learning.plan import Plan
from wardfed.modalities.ecg.explainer import BeatExplainer
from wardfed.modalities.ecg.view import show_beat, write_page
from wardfed.results.model import TrainedModel
from wardfed_client.config import DataSet
from wardfed_client.records.data_set import Records

BRIEF = ["training.rounds=25", "training.sample_rate=1", "training.learning_rate=0.02"]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("ecg")
    for seed in range(4):
        write_record(root / "training", f"r{seed}", PATTERN * 4, seed=seed)
    write_record(root / "unseen", "new", PATTERN + "/N", seed=9, rate=250)
    return root


def trained(root, *overrides):
    """Always the same model: every beat is in every round, and the dropout is seeded."""
    study = beat_study(*BRIEF, *overrides, sites=2)
    beats = examples_in(root / "training", study)
    sites = [beats.take(beats.patients % 2 == site) for site in (0, 1)]
    with seeded_dropout(0):
        return train_in_process(Plan.without_privacy(study), sites)


@pytest.fixture(scope="module")
def model(root):
    (model := trained(root)).save(root / "model")
    return model


def test_the_template_runs_through_real_services(root):
    arguments = "--sites", 2, "--set", "training.rounds=3", "--out", root / "run"
    result = wardfed("simulate", "ecg-beats", "--data", root / "training", "--format", "wfdb", *arguments)
    assert result.returncode == 0, result.stderr
    summary = json.loads((root / "run/summary.json").read_text())
    assert (summary["privacy"]["unit"], summary["rounds"]) == ("beat", 3)
    assert summary["bytes_up"] > 3 * summary["parameters"]
    assert TrainedModel.load(root / "run/model").network().head.weight.any()


def test_an_unseen_persons_ectopic_beats_are_found(root, model):
    result = wardfed("predict", root / "model", "--data", root / "unseen", "--out", root / "classes.csv")
    assert result.returncode == 0, result.stderr
    table = pl.read_csv(root / "classes.csv")
    assert table.columns == ["id", "N", "S", "V", "F"]
    assert table["id"].to_list() == examples_in(root / "unseen", labelled=False).ids.tolist()
    found = "".join("NAVF"[at] for at in table.drop("id").to_numpy().argmax(1))
    assert [symbol == "V" for symbol in found[: len(PATTERN)]] == [symbol == "V" for symbol in PATTERN]


@pytest.mark.parametrize("kind", ["danin", "linear"])
def test_the_parts_add_up_to_the_prediction(root, model, kind, capsys):
    model = model if kind == "danin" else trained(root, "model.kind=linear")
    beats = examples_in(root / "unseen", model.study)
    for beat, predicted in zip(BeatExplainer(model).in_full(beats), model.predict(beats), strict=True):
        total = np.exp(beat.baseline + sum(part.scores for part in beat.rules + beat.measures))
        np.testing.assert_allclose(total / total.sum(), predicted, atol=1e-5)
        general = beat.in_general_form()
        parts = sum(one.contribution for one in general.contributions)
        assert general.baseline + parts == pytest.approx(general.score, abs=1e-4)
        show_beat(beat)
        lines = [line.split()[:4] for line in capsys.readouterr().out.splitlines() if line.strip()[:1] in ("+", "-")]
        *shown, shown_total = np.array(lines, float)
        np.testing.assert_allclose(np.sum(shown, axis=0), shown_total, atol=0.005 * len(lines))


def test_the_page_shows_each_beat_with_its_rules_and_asks_for_nothing(root, model, tab):
    beats = examples_in(root / "unseen")
    beats.ids[3] = "<img src=x>:1"
    write_page(page := root / "beats.html", BeatExplainer(model).in_full(beats, [0, 3]), "ecg-beats", [])
    requests = []
    tab.on("request", lambda request: requests.append(request.url))
    tab.set_viewport_size({"width": 360, "height": 700})
    tab.goto(page.as_uri())
    assert requests == [page.as_uri()]
    assert tab.evaluate("document.documentElement.scrollWidth") == 360
    ventricular = tab.locator("section").nth(1)
    assert ventricular.locator("h2").inner_text().startswith("<img src=x>:1. Class V (ventricular)")
    assert "If the beat is very early, its QRS is unlike the usual" in ventricular.inner_text()
    assert min(line.bounding_box()["height"] for line in ventricular.locator("polyline").all()) > 30
    *parts, total = np.array(ventricular.locator(".score").all_inner_texts()[:-4], float).reshape(-1, 4)
    np.testing.assert_allclose(np.sum(parts, axis=0), total, atol=0.1)


@pytest.mark.long
def test_explain_shows_a_plot_and_the_rules(root, model):
    ventricular = examples_in(root / "unseen").ids[3]
    shown = wardfed("explain", root / "model", "--data", root / "unseen", "--id", ventricular).stdout
    for part in (f"{ventricular}. Class V", "# this beat", "If the beat is very early, its QRS is unlike the usual"):
        assert part in shown


@pytest.mark.long
def test_explain_writes_files_and_spares_others(root, model):
    explain = "explain", root / "model", "--data", root / "unseen", "--out"
    for name in ("all.html", "all.html", "all.json"):
        assert wardfed(*explain, root / name).returncode == 0
    assert (root / "all.html").read_text().count("<section") == 18
    assert len(json.loads((root / "all.json").read_text())["explanations"]) == 18
    (root / "mine.html").write_text("<p>Mine</p>")
    assert_mistake(wardfed(*explain, root / "mine.html"), "not an earlier explanation page")


@pytest.mark.long
def test_check_evaluate_and_export_take_beats(root, model):
    check = json.loads(wardfed("site", "check", "ecg-beats", "--data", root / "unseen", "--json").stdout)
    assert (check["patients"], check["outcome"], check["problems"]) == (1, {"N": 14, "S": 1, "V": 1, "F": 1}, [])
    figures = json.loads(wardfed("evaluate", root / "model", "--data", root / "unseen", "--json").stdout)
    assert (figures["examples"], figures["classes"][2]["figures"]["recall"]) == (17, 1)
    pytest.importorskip("onnxruntime")
    result = wardfed("export", root / "model", "--out", root / "model.onnx")
    assert result.returncode == 0, result.stderr


def test_a_site_does_not_take_each_recording_for_a_patient(root):
    per_patient = study_of({"window_hours": 0, "index_event": "beat"}, {"codes": {"lead_mlii": {"buckets": 4}}})
    records = Records(root, DataSet(path="training", format="wfdb", opt_out=False))
    assert len(records.cohort(beat_study()).examples)
    with pytest.raises(UserError, match="whose each recording is"):
        records.cohort(per_patient)
