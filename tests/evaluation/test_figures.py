"""Exact figures against scikit-learn's, and private ones against the exact."""

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn import metrics

from tests.learning.devices import CASES, study_with
from tests.support import events_of, study_for, study_of
from wardfed.evaluation.estimates import TOO_FEW, TOO_WIDE, estimates, evidence_of_skill
from wardfed.evaluation.measurement import Measurement
from wardfed.evaluation.recalibration import Recalibration
from wardfed.evaluation.subgroups import group_title, level_names, levels_of
from wardfed.learning.in_process import train_in_process
from wardfed.learning.plan import Plan
from wardfed.learning.scoring import evaluated_model
from wardfed.modalities.examples import build_examples
from wardfed.models.inputs import Examples, FeatureLayout
from wardfed.results.exact_metrics import figures_for
from wardfed.results.model import TrainedModel

DEVIATION = 2.75  # At ε = 1.6, with five sites.
STUDIES = {
    "binary": study_with({}, {}),
    "multi-class": study_with(*CASES["cnn classes"]),
    "regression": study_with({"kind": "regression", "typical": [10, 30]}, {}),
}


def scored(kind, count, random, signal=1.0):
    """A calibrated model's outputs, and labels that follow them as far as `signal` says."""
    if kind == "binary":
        outputs = random.normal(-2.5, 1.7, (count, 1))
        labels = random.random(count) < expit(signal * (outputs[:, 0] + 2.5) - 2.5)
    elif kind == "multi-class":
        outputs = random.normal([1, 0, -0.5], 1.5, (count, 3))
        labels = (signal * outputs + random.gumbel(size=outputs.shape)).argmax(1)
    else:
        outputs = random.normal(0, 0.4, (count, 1))
        labels = 20 + 20 * (signal * outputs[:, 0] + random.normal(0.05, 0.3, count))
    return outputs, labels.astype(np.float32)


def noised(study, outputs, labels, random, summaries=None):
    rows, nothing = np.arange(len(labels)), np.zeros((len(labels), 0), np.float32)
    total = Measurement(study).of(
        Examples(rows, rows, nothing if summaries is None else summaries, nothing, labels), outputs
    )
    return total + random.normal(0, DEVIATION, len(total))


def recalibration_of(study, total):
    return Recalibration.from_histogram(Measurement(study).opened(total, DEVIATION)[0][0])


def test_exact_binary_figures_equal_scikit_learns():
    outputs, labels = scored("binary", 3000, np.random.default_rng(0))
    risks = expit(outputs.round(2)[:, 0])  # With ties.
    found, flagged = figures_for(STUDIES["binary"].task, outputs.round(2), labels, 0.3), risks >= 0.3
    by_decile = np.array_split(np.argsort(risks), 10)
    calibration_error = sum(abs((risks - labels)[rows].sum()) for rows in by_decile) / len(risks)
    assert found.pop("calibration_error") == pytest.approx(calibration_error, abs=0.002)
    assert found == pytest.approx(
        {
            "auroc": metrics.roc_auc_score(labels, risks),
            "auprc": metrics.average_precision_score(labels, risks),
            "accuracy": metrics.accuracy_score(labels, flagged),
            "precision": metrics.precision_score(labels, flagged),
            "recall": metrics.recall_score(labels, flagged),
            "f1": metrics.f1_score(labels, flagged),
            "majority_accuracy": 1 - labels.mean(),
            "prevalence": labels.mean(),
            "mean_risk": risks.mean(),
        }
    )


def test_exact_figures_of_classes_and_values_equal_scikit_learns():
    outputs, labels = scored("multi-class", 3000, np.random.default_rng(0))
    found = figures_for(STUDIES["multi-class"].task, outputs, labels)
    assert found["auroc"] == pytest.approx(metrics.roc_auc_score(labels, softmax(outputs, 1), multi_class="ovr"))
    assert found["f1"] == pytest.approx(metrics.f1_score(labels, outputs.argmax(1), average="macro"))
    assert found["accuracy"] == pytest.approx(metrics.accuracy_score(labels, outputs.argmax(1)))
    outputs, labels = scored("regression", 3001, np.random.default_rng(0))
    found, values = figures_for(STUDIES["regression"].task, outputs, labels), 20 + 20 * outputs[:, 0]
    assert found["mean_absolute_error"] == pytest.approx(metrics.mean_absolute_error(labels, values), rel=1e-5)
    assert found["root_mean_squared_error"] == pytest.approx(metrics.root_mean_squared_error(labels, values), rel=1e-5)
    assert found["baseline_absolute_error"] == pytest.approx(abs(labels - np.median(labels)).mean(), rel=1e-5)


@pytest.mark.parametrize("kind", STUDIES)
def test_intervals_cover_the_figures_of_the_whole_population_and_are_no_wider_than_need_be(kind):
    study, random = STUDIES[kind], np.random.default_rng(1)
    everyone, found = scored(kind, 100_000, random), []
    fixed = Recalibration(1, 0, 0.25) if kind == "binary" else None
    for _ in range(40):
        found.append(estimates(study, noised(study, *scored(kind, 2000, random), random), DEVIATION, fixed)["figures"])
    for name, truth in figures_for(study.task, *everyone, 0.25).items():
        shown = [one[name] for one in found if one[name]]
        assert len(shown) >= 30, name
        low, estimate, high = (np.array([one[end] for one in shown]) for end in ("low", "estimate", "high"))
        assert ((low <= truth) & (truth <= high)).mean() >= 0.85, name
        most = 6 if name == "root_mean_squared_error" else 4  # Noise could be hiding a few very large errors.
        assert np.mean(high - low) / 2 < most * np.sqrt(np.mean((estimate - truth) ** 2)), name


@pytest.mark.parametrize("kind", STUDIES)
def test_a_model_without_signal_is_no_better_than_chance_and_a_handful_of_patients_say_nothing(kind):
    study, random = STUDIES[kind], np.random.default_rng(2)
    verdicts = [
        estimates(study, noised(study, *scored(kind, count, random, signal), random), DEVIATION, None)
        for count, signal in ((3000, 1), (3000, 0), (8, 1), (0, 1))
    ]
    assert [one["better_than_chance"] for one in verdicts] == [True, False, None, None]


def test_the_evidence_for_a_useless_model_is_standard_normal():
    study, random = STUDIES["binary"], np.random.default_rng(6)
    totals = (noised(study, *scored("binary", 600, random, signal=0), random) for _ in range(400))
    evidence = [evidence_of_skill(Measurement(study).opened(total, DEVIATION)[0][0], study.task) for total in totals]
    assert (np.mean(evidence), np.std(evidence)) == pytest.approx((0, 1), abs=0.12)


def test_a_class_without_examples_does_not_drag_the_macro_figures():
    study, random = STUDIES["multi-class"], np.random.default_rng(7)
    outputs, labels = scored("multi-class", 6000, random)
    outputs, labels = outputs[labels < 2], labels[labels < 2]
    risks, exact = softmax(outputs, 1), figures_for(study.task, outputs, labels)
    assert exact["f1"] == pytest.approx(metrics.f1_score(labels, outputs.argmax(1), labels=[0, 1], average="macro"))
    assert exact["auroc"] == pytest.approx(np.mean([metrics.roc_auc_score(labels == n, risks[:, n]) for n in (0, 1)]))
    private = estimates(study, noised(study, outputs, labels, random), DEVIATION, None)
    assert [bool(one["figures"]) for one in private["classes"]] == [True, True, False]
    for name in ("auroc", "recall", "precision", "f1"):
        assert private["figures"][name]["estimate"] == pytest.approx(exact[name], abs=0.02)


@pytest.mark.parametrize(("slope", "intercept", "most_error"), [(1, 0, 0.004), (1.4, 1.5, 0.02), (0.5, -1, 0.02)])
def test_recalibration_mends_a_biased_model_and_leaves_a_sound_one_alone(slope, intercept, most_error):
    study, random, errors, losses = STUDIES["binary"], np.random.default_rng(3), [], []
    logits, outcomes = scored("binary", 50_000, random)
    best_f1 = max(metrics.f1_score(outcomes, expit(logits) >= cut) for cut in np.arange(0.1, 0.5, 0.02))
    for _ in range(20):
        outputs, labels = scored("binary", 1600, random)
        found = recalibration_of(study, noised(study, (outputs - intercept) / slope, labels, random))
        risks = expit(found.slope * (logits - intercept) / slope + found.intercept)
        errors.append(abs(risks - expit(logits)).mean())
        losses.append(best_f1 - metrics.f1_score(outcomes, risks >= found.threshold))
    assert np.mean(errors) < most_error
    assert np.mean(losses) < 0.01


def test_recalibration_on_a_few_dozen_patients_does_not_flatten_a_sound_model():
    study, random = STUDIES["binary"], np.random.default_rng(8)
    for _ in range(60):
        logits = random.normal(-0.6, 1.5, (62, 1))
        found = recalibration_of(
            study, noised(study, logits, np.float32(random.random(62) < expit(logits[:, 0])), random)
        )
        assert found.slope == pytest.approx(1, abs=0.15)


def test_the_saved_model_carries_its_recalibration_threshold_and_figures(examples, tmp_path):
    plan = Plan.of(study := study_for(3, "training.rounds=3", "evaluation.holdout=0", "model.fusion=4"))
    plain = train_in_process(plan, [examples] * 3)
    network, random = plain.network(), np.random.default_rng(4)
    outputs, labels = scored("binary", 5000, random)
    total = noised(study, outputs / 2 - 2, labels, random)
    evaluated_model(network, plan.privacy, total, DEVIATION).save(tmp_path)
    model = TrainedModel.load(tmp_path)
    slope, intercept, threshold = recalibration_of(study, total)
    assert slope == pytest.approx(2, abs=0.3)
    np.testing.assert_allclose(model.outputs(examples), slope * plain.outputs(examples) + intercept, atol=1e-5)
    assert model.threshold == model.evaluation()["threshold"] == threshold
    assert (plain.threshold, plain.evaluation()) == (None, None)


def test_intervals_hold_in_subgroups_and_the_curve_fits_the_figure():
    study, random = study_for(5, "evaluation.subgroups={gender={}, age={cuts=[65]}}"), np.random.default_rng(5)
    truth, covered, gaps = figures_for(study.task, *scored("binary", 100_000, random))["auroc"], [], []
    for _ in range(30):
        outputs, labels = scored("binary", 4000, random)
        summaries = np.zeros((len(labels), FeatureLayout(study).width), np.float32)
        summaries[:, FeatureLayout(study).levels["gender"]] = np.eye(2)[random.integers(2, size=len(labels))]
        total = noised(study, outputs, labels, random, summaries)
        found = estimates(study, total, DEVIATION, Recalibration(1, 0, 0.25))
        groups = [group["figures"] for group in (found, *found["subgroups"])]
        assert groups[3:] == [None, None]  # Nobody's age is known.
        covered += [figures["auroc"]["low"] <= truth <= figures["auroc"]["high"] for figures in groups[:3]]
        gaps.append(metrics.auc(*np.transpose(found["curves"]["roc"])) - groups[0]["auroc"]["estimate"])
    assert np.mean(covered) >= 0.9
    assert np.abs(gaps).max() < 0.0005


def test_a_small_subgroup_has_its_figures_withheld_with_the_reason_and_the_sizes_add_up():
    study, random = study_for(5, "evaluation.subgroups={icu_type={}}"), np.random.default_rng(9)
    outputs, labels = scored("binary", 3000, random)
    summaries = np.zeros((len(labels), FeatureLayout(study).width), np.float32)
    summaries[:, FeatureLayout(study).levels["icu_type"]] = np.eye(4)[random.choice(4, 3000, p=[0, 0.08, 0.22, 0.7])]
    found = estimates(study, noised(study, outputs, labels, random, summaries), DEVIATION, Recalibration(1, 0, 0.25))
    empty, small, _, large = found["subgroups"]
    assert (empty["figures"], empty["withheld"]) == (None, {"figures": TOO_FEW})
    assert (small["figures"]["auroc"], small["withheld"]["auroc"]) == (None, TOO_WIDE)
    assert small["figures"]["prevalence"]["low"] < labels.mean() < small["figures"]["prevalence"]["high"]
    assert large["figures"]["auroc"]["estimate"] == pytest.approx(metrics.roc_auc_score(labels, outputs), abs=0.04)
    sizes = [one["examples"]["estimate"] for one in found["subgroups"]]
    assert sum(sizes) == pytest.approx(found["examples"]["estimate"], abs=2)


def test_a_model_that_cannot_be_ranked_has_no_figures_at_its_threshold_but_keeps_its_prevalence():
    study, random = STUDIES["binary"], np.random.default_rng(11)
    total = noised(study, *scored("binary", 250, random, signal=0.5), random)
    found = estimates(study, total, DEVIATION, Recalibration(1, 0, 0.25))
    assert found["better_than_chance"] is None
    assert (found["withheld"]["auroc"], found["withheld"]["accuracy"]) == (TOO_WIDE, TOO_FEW)
    assert found["figures"]["prevalence"]["low"] < 0.1 < found["figures"]["prevalence"]["high"]


def test_room_for_more_rows_costs_nothing_where_each_patient_has_one():
    outputs, labels = scored("binary", 1600, np.random.default_rng(10))
    first, each = (
        estimates(study, noised(study, outputs, labels, np.random.default_rng(0)), DEVIATION, None)["figures"]["auroc"]
        for study in (study_for(5), study_for(5, "task.examples=each"))
    )
    assert each == first
    assert each["high"] - each["low"] < 0.1


def test_groups_are_named_in_words():
    study = study_for(3, "evaluation.subgroups={gender={}, age={cuts=[65]}, icu_type={}}")
    titles = [one["title"] for one in estimates(study, np.zeros(Measurement(study).length), 1, None)["subgroups"]]
    assert titles[:5] == [
        "Gender: female",
        "Gender: male",
        "Age: under 65",
        "Age: 65 and over",
        "ICU type: coronary care",
    ]
    worded = study_of({"window_hours": 0}, {"categories": {"work": {"levels": [1, 2], "answers": ["Retired", ""]}}})
    assert [group_title(worded, "work", level) for level in "12"] == ["Work: Retired", "Work: 2"]


def test_a_value_on_a_cut_belongs_above_it():
    study = study_for(3, "evaluation.subgroups={age={cuts=[40, 65]}, gender={}}")
    rows = [
        (patient, 0, code, value)
        for patient, (age, gender) in enumerate([(39, 0), (40, 1), (64.9, 1), (65, None), (None, 0)])
        for code, value in (("icu_admission", None), ("age", age), ("gender", gender))
    ]
    summaries = build_examples(events_of(*rows), study, labelled=False).summaries
    assert level_names(study, "age") == ["under 40", "40 to under 65", "65 and over"]
    assert levels_of(study, "age", summaries).tolist() == [0, 1, 1, 2, -1]
    assert levels_of(study, "gender", summaries).tolist() == [0, 1, 1, -1, 0]
