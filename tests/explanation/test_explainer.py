import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.prediction.small_models import KINDS, NOTES, TASKS, busy_model, examples_of, small_events, small_study
from tests.support import events_of
from wardfed.explanation import attribution
from wardfed.modalities.clinical.explainer import ClinicalExplainer
from wardfed.models.inputs import TOTALLED_SUMMARIES, FeatureLayout
from wardfed.models.network import Network
from wardfed.results.model import TrainedModel


def scores(model, examples):
    outputs = model.outputs(examples).astype(float)
    return outputs.max(1) - outputs.mean(1) if model.study.task.class_levels else outputs[:, 0]


def by_variable(explanation):
    return {one.variable: one for one in explanation.contributions}


def assert_adds_up(model, examples):
    explanations = ClinicalExplainer(model).explain(examples)
    assert [one.id for one in explanations] == list(examples.ids)
    predicted = model.predict(examples).reshape(len(examples), -1).max(1)
    for explanation, score, prediction in zip(explanations, scores(model, examples), predicted, strict=True):
        table = json.loads(json.dumps(explanation.as_json(), allow_nan=False))
        shares = [one["contribution"] for one in table["contributions"]]
        assert table["baseline"] + sum(shares) == pytest.approx(score, abs=1e-5)
        assert table["score"] == pytest.approx(score, abs=1e-5)
        assert table["prediction"] == pytest.approx(prediction, rel=1e-5, abs=1e-6)
        assert abs(table["remainder"]) <= 0.005
        for one in table["contributions"]:
            parts = one.get("by_time") or one.get("by_code") or [one]
            assert sum(part["contribution"] for part in parts) == pytest.approx(one["contribution"])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("task", TASKS)
def test_contributions_add_up_for_every_model_and_task(task, kind):
    study = small_study(task, kind, NOTES | {"scaling": "z-score" if kind in ("linear", "cnn") else "reference"})
    assert_adds_up(busy_model(study), examples_of(study, small_events(notes=True)))


@given(
    st.sampled_from(KINDS),
    st.sets(st.sampled_from(["min", "max", "mean", "count", "recent", "abs_mean", "abs_late_mean", "totals"])),
    st.sampled_from([0, 4]),
    st.integers(0, 1000),
)
def test_contributions_add_up_whatever_the_summaries_and_records(kind, summaries, fusion, seed):
    study = small_study("binary", kind, {"summaries": sorted(summaries)}, fusion=fusion)
    assert_adds_up(busy_model(study), examples_of(study, small_events(2, seed)))


def test_in_a_linear_model_a_variable_adds_what_deleting_its_events_takes_away():
    """The totals mix all series, so this holds only if they go back to the right ones."""
    study, events = small_study("binary", "linear", NOTES | {"scaling": "min-max"}), small_events(6, notes=True)
    model, examples = busy_model(study), examples_of(study, events)
    explanations = list(map(by_variable, ClinicalExplainer(model).explain(examples)))
    for name in study.variables.names:
        lost = scores(model, examples) - scores(model, examples_of(study, events.filter(events["code"] != name)))
        assert np.abs(lost).max() > 0.01
        assert [one[name].contribution if name in one else 0 for one in explanations] == pytest.approx(lost, abs=1e-5)


@pytest.mark.parametrize("kind", KINDS[1:])
@pytest.mark.parametrize("task", ["binary", "hourly"])
def test_shares_by_time_match_finite_differences_in_float64(task, kind):
    study = small_study(task, kind, fusion=0)
    model, examples = busy_model(study), examples_of(study, small_events(1, seed=3))
    network, steps = model.network().double().requires_grad_(False), 400
    summaries = torch.from_numpy(examples.summaries).double().expand(steps, -1, -1)
    tokens = torch.from_numpy(examples.tokens).double()[None]
    line = ((torch.arange(steps) + 0.5) / steps).view(-1, 1, 1, 1) * tokens
    found, expected = [], []
    for at, name in enumerate(study.variables.series):
        for period in by_variable(ClinicalExplainer(model).explain(examples, [-1])[0])[name].by_time[2:]:
            place = (0, period.to_hour, 0) if task == "hourly" else (0, 0, period.from_hour // 3)
            nudge = torch.zeros_like(tokens)
            nudge[place][at::3] = 1e-6 * tokens[place][at::3]
            change = network(summaries, line + nudge) - network(summaries, line - nudge)
            expected.append(change[:, -1].mean().item() / 2e-6)
            found.append(period.contribution)
    assert len(found) > 4
    assert found == pytest.approx(expected, abs=0.03 * np.abs(expected).max())


def test_a_model_that_reads_only_late_lactate_blames_that():
    study = small_study("binary", "cnn", layers=1, fusion=0)
    network = Network(study).requires_grad_(False)
    for parameter in network.parameters():
        parameter.zero_()
    network.backbone.sequence[0].weight[0, 1] = 1  # Lactate's mean,
    network.head.weight[0, study.model.width] = 5  # in the last token.
    rows = [(1, 0, "start"), (1, 0, "age", 90), (1, 1, "lactate", 12), (1, 11, "lactate", 4), (1, 11, "ph", 7.2)]
    (explanation,) = ClinicalExplainer(TrainedModel.of(study, None, network)).explain(
        examples_of(study, events_of(*rows))
    )
    lactate, *rest = explanation.contributions
    (period,) = (one for one in lactate.by_time if one.contribution)
    assert (lactate.name, str(period), lactate.from_measuring) == ("Lactate", "hours 9 to 12", 0)
    assert period.contribution == pytest.approx(5 * 0.3)  # 4 mmol/L is one width above normal.
    assert not any(one.contribution for one in rest)


def only_total(study, total):
    network = Network(study).requires_grad_(False)
    for parameter in network.parameters():
        parameter.zero_()
    network.wide.weight[0, FeatureLayout(study).totals.start + TOTALLED_SUMMARIES.index(total)] = 1
    return ClinicalExplainer(TrainedModel.of(study, None, network))


def test_a_total_goes_to_its_variable_and_its_time():
    study = small_study("binary", "linear")
    rows = [(1, 0, "start"), (1, 1, "heart_rate", 160), (1, 9, "heart_rate", 80), (1, 9, "ph", 7.4)]
    examples = examples_of(study, events_of(*rows))
    for total, blamed in (("abs_worst", "whole window"), ("abs_last", None)):
        (explanation,) = only_total(study, total).explain(examples)
        parts = [(one, period) for one in explanation.contributions for period in one.by_time]
        found = [(one.variable, str(period)) for one, period in parts if abs(period.contribution) > 1e-5]
        assert found == [("heart_rate", blamed)] * bool(blamed)


def test_a_total_that_cannot_be_traced_is_not_pinned_on_a_variable():
    study = small_study("binary", "linear", {"summaries": ["totals"]})
    examples = examples_of(study, events_of((1, 0, "start"), (1, 1, "heart_rate", 160), (1, 9, "heart_rate", 90)))
    found = by_variable(only_total(study, "abs_worst").explain(examples)[0])
    assert found["heart_rate"].contribution == 0
    assert found["(totals)"].contribution > 1


def test_values_are_in_their_units_and_a_cut_one_is_shown_as_a_bound():
    study = small_study()
    rows = [(1, 0, "start"), (1, 0, "age", 0), (1, 0, "gender", 0), (1, 1, "diagnosis", "N17.9")]
    rows += [(1, 1, "ph", 6.8), (1, 2, "ph", 7.31), (1, 2, "lactate", 6.3), (1, 2, "heart_rate", 250)]
    found = by_variable(ClinicalExplainer(busy_model(study)).explain(examples_of(study, events_of(*rows)))[0])
    told = {name: [str(reading) for _, reading in one.readings] for name, one in found.items() if one.readings}
    assert told == {"ph": ["7.31", "<= 7.1", "7.31"], "lactate": ["6.3"] * 3, "heart_rate": [">= 200"] * 3} | {
        "age": ["<= 5"]
    }
    assert (found["ph"].name, found["lactate"].unit, found["gender"].level) == ("pH", "mmol/L", "female")
    assert [code for code, _ in found["diagnosis"].by_code] == ["N17"]


def test_an_hour_is_explained_without_the_hours_after_it():
    study = small_study("hourly", "transformer")
    explainer, examples = ClinicalExplainer(busy_model(study)), examples_of(study, small_events(1, seed=3))
    is_later = (np.arange(len(examples)) > 4)[:, None, None]
    changed = replace(examples, tokens=np.where(is_later, np.float32(2), examples.tokens))
    before, after = (explainer.explain(one, [4])[0] for one in (examples, changed))
    assert before.hour == 4
    assert before.as_json() == after.as_json()


def test_a_rough_integral_is_taken_again_and_small_passes_change_nothing(monkeypatch):
    study = small_study("multi-class", "transformer")
    model, examples = busy_model(study), examples_of(study, small_events(5))

    def explained(**settings):
        for name, value in settings.items():
            monkeypatch.setattr(attribution, name, value)
        found = ClinicalExplainer(model).explain(examples)
        shares = [part.contribution for one in found for _, part in sorted(by_variable(one).items())]
        return np.mean([abs(one.remainder) for one in found]), shares

    rough, _ = explained(_STEPS=(1,))
    fine, shares = explained(_STEPS=(1, 64), _TOLERANCE=0)
    assert fine < rough / 5
    assert explained(_VALUES_PER_PASS=1000)[1] == pytest.approx(shares, abs=1e-5)
