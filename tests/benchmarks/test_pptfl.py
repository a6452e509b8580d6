import re
from xml.etree import ElementTree

import numpy as np
import pytest
from sklearn import metrics

from benchmarks import pptfl, pptfl_folds
from benchmarks.accuracy import dealt
from benchmarks.line_chart import line_chart
from benchmarks.pptfl_folds import BY_UNIT, Folds, Setting, scores_of
from tests.benchmarks.test_quick_forms import benchmark
from tests.support import study_for
from wardfed.learning.in_process import train_in_process
from wardfed.learning.plan import Plan

SVG = "{http://www.w3.org/2000/svg}"


def test_the_scores_are_those_of_scikit_learn(examples):
    model = train_in_process(Plan.without_privacy(study_for(2, "evaluation.holdout=0")), dealt(examples, 2))
    risks, labels = model.predict(examples), examples.labels
    names = "accuracy", "precision", "recall", "f1"
    expected = {name: getattr(metrics, f"{name}_score")(labels, risks >= 0.5) for name in names}
    expected |= {"auroc": metrics.roc_auc_score(labels, risks), "majority_accuracy": 1 - labels.mean()}
    assert scores_of(model, examples) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("setting", [Setting(central=True), BY_UNIT], ids=["central", "units"])
def test_no_unseen_stay_is_trained_on_or_chosen_by(setting, events, examples, monkeypatch):
    trainings, measured = [], pptfl_folds._measured

    def watched(plan, sites, judged):
        trainings.append(([set(site.ids) for site in sites], set(judged.ids)))
        return measured(plan, sites, judged)

    monkeypatch.setattr(pptfl_folds, "_measured", watched)
    result = Folds(events, ["training.rounds=2"], 1).result(setting)
    *choosing, (sites, unseen) = trainings
    assert unseen == {name for name in examples.ids if int(name) % 5 == 0}
    assert sorted(name for site in [*sites, unseen] for name in site) == sorted(examples.ids)
    assert sum(map(bool, sites)) == (1 if setting.central else 4)
    assert all(unseen.isdisjoint(judged.union(*own)) for own, judged in choosing)
    assert (result.epsilon is None) == setting.central == bool(choosing)


def test_a_chart_puts_values_on_its_ticks_and_keeps_text_as_text():
    chart = ElementTree.fromstring(line_chart("a < b", "AUROC", [1, 2, 4], {"x & y": [0.8, 0.82, 0.9]}, log=True))
    heights = {text.text: float(text.get("y")) - 4 for text in chart.iter(f"{SVG}text")}
    line = chart.findall(f"{SVG}path")[-1].get("d")
    xs, ys = np.array(re.findall(r"([\d.]+),([\d.]+)", line), float).T
    assert ys == pytest.approx([heights["0.80"], heights["0.82"], heights["0.90"]])
    assert xs[1] - xs[0] == pytest.approx(xs[2] - xs[1], abs=1)
    assert {"a < b", "x & y"} <= heights.keys()


@pytest.mark.long
def test_the_quick_form_on_real_stays(real_stays, tmp_path, monkeypatch):
    monkeypatch.setenv("BENCHMARK_FIGURES", str(tmp_path))
    result = benchmark("pptfl", "--quick", "--data", real_stays.parent)
    services = result["services"]
    assert 0.98 * services["planned_megabytes"] <= services["megabytes"] <= pptfl.MOST_MEGABYTES
    assert all(row["means"]["auroc"] > 0.8 for row in result["tables"]["model"].values())
    assert [ElementTree.parse(path).getroot().tag for path in tmp_path.iterdir()] == [f"{SVG}svg"] * 2
