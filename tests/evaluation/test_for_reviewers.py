"""Brier score, calibration line, thresholds, gains and curves: against plain formulas, and how often they cover."""

from collections import defaultdict

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import expit
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

from tests.evaluation import test_survival_figures as survival
from tests.evaluation.test_figures import DEVIATION, STUDIES, noised, scored
from tests.support import study_for, study_of
from wardfed.errors import UserError
from wardfed.evaluation.bootstrap import resampled
from wardfed.evaluation.estimates import estimates
from wardfed.evaluation.measurement import Measurement
from wardfed.models.inputs import Examples
from wardfed.reporting.evaluation_sections import sections_of
from wardfed.reporting.model_verdict import verdict_on
from wardfed.reporting.notation import Notation
from wardfed.results.exact_metrics import figures_in, judged
from wardfed.study.schema import Study
from wardfed.study_files.loading import load_study
from wardfed_client.rule import is_plain

STAYS = study_of(
    {"kind": "regression", "typical": [5, 20], "log": True, "largest_error": 80, "window_hours": 0},
    {"static": {"x": {"normal": [0, 1], "plausible": [-9, 9]}}},
)


def at(study, *thresholds):
    return Study.checked(study.model_dump() | {"evaluation": {"thresholds": list(thresholds)}}, "The study")


def stays(count, random):
    outputs = random.normal(0, 0.25, (count, 1))
    return outputs, np.float32(10 * 4 ** (outputs[:, 0] + random.normal(0, 0.4, count)))


def calibrated(count, spread, random):
    """The AUROC is about 0.62 for a spread of 0.44, and 0.97 for 5."""
    logits = random.normal(-1.5, spread, (count, 1))
    return logits, np.float32(random.random(count) < expit(logits[:, 0]))


def exactly(study, outputs, labels):
    return judged(study, outputs, labels, np.arange(len(labels)), 0.5)


def privately(study, outputs, labels, random):
    return estimates(study, noised(study, outputs, labels, random), DEVIATION, None, threshold=0.5)


def flattened(found, key="figures"):
    by_threshold = [(one["threshold"], one[key] or {}) for one in found.get("thresholds", [])]
    return found[key] | {(name, risk): value for risk, own in by_threshold for name, value in own.items()}


CASES = {
    "binary": (at(STUDIES["binary"], 0.08, 0.15, 0.3), lambda count, random: scored("binary", count, random, 0.7)),
    "multi-class": (STUDIES["multi-class"], lambda count, random: scored("multi-class", count, random)),
    "survival": (at(survival.STUDY, 0.2, 0.5), survival.scored),
    "stays": (STAYS, stays),
}


def test_exact_figures_of_risks_equal_the_textbooks():
    outputs, labels = scored("binary", 3000, np.random.default_rng(0), signal=0.6)
    found, risks = exactly(at(STUDIES["binary"], 0.2), outputs, labels), expit(outputs[:, 0])
    expected = {
        "brier_score": metrics.brier_score_loss(labels, risks),
        "baseline_brier_score": labels.var(),
        "calibration_slope": LogisticRegression(C=1e12, tol=1e-9).fit(outputs, labels).coef_[0, 0],
        "calibration_intercept": brentq(lambda shift: (labels - expit(outputs[:, 0] + shift)).sum(), -5, 5),
    }
    assert {name: found["figures"][name] for name in expected} == pytest.approx(expected, abs=1e-5)
    tn, fp, fn, tp = metrics.confusion_matrix(labels, risks >= 0.2, normalize="all").ravel()
    own, of_all = tp - fp / 4, tp + fn - (fp + tn) / 4
    shares = tp / (tp + fn), tn / (tn + fp), tp / (tp + fp), tn / (tn + fn)
    assert list(found["thresholds"][0]["figures"].values()) == pytest.approx(
        [*shares, own, of_all, own - max(of_all, 0)]
    )


def test_what_records_cannot_give_is_left_out_and_a_perfect_figure_is_not_certain():
    found = exactly(at(STUDIES["binary"], 0.5, 0.99), np.linspace(-2, 2, 40)[:, None], np.float32(np.arange(40) >= 20))
    middle, high = found["thresholds"]
    assert "calibration_slope" not in found["figures"]
    assert "positive_predictive_value" not in high["figures"]
    assert middle["intervals"]["sensitivity"]["low"] < middle["figures"]["sensitivity"] == 1


def test_censoring_does_not_bias_the_figures_at_the_horizon():
    random = np.random.default_rng(0)
    scores = random.normal(-1, 1, 30_000)
    event, end = random.exponential(np.exp(-scores)), random.uniform(0, 1.5, len(scores)).clip(max=1)
    censored = exactly(at(survival.STUDY, 0.3), scores[:, None], np.float32(np.where(event <= end, event, -end)))
    whole = exactly(at(STUDIES["binary"], 0.3), np.log(np.expm1(np.exp(scores)))[:, None], np.float32(event <= 1))
    for name in flattened(censored).keys() & flattened(whole).keys():
        assert flattened(censored)[name] == pytest.approx(
            flattened(whole)[name], abs=0.05 if "calib" in name[:5] else 0.015
        )


def test_nothing_is_said_at_a_horizon_that_nobody_reached():
    outputs, labels = survival.scored(3000, random := np.random.default_rng(0))
    labels = np.where(abs(labels) > 0.9, np.float32(-0.9), labels)
    assert exactly(survival.STUDY, outputs, labels)["thresholds"] == []
    found = privately(survival.STUDY, outputs, labels, random)
    assert not found["better_than_alternative"]
    assert verdict_on(found, Notation(survival.STUDY)).tone == "unsure"


def test_errors_of_a_model_of_logarithms_are_given_in_the_labels_unit():
    outputs, days = stays(4001, random := np.random.default_rng(0))
    expected = {
        "mean_absolute_error_in_unit": abs(10 * 4 ** outputs[:, 0] - days).mean(),
        "baseline_absolute_error_in_unit": abs(days - np.median(days)).mean(),
    }
    older = STAYS.model_copy(update={"task": STAYS.task.model_copy(update={"largest_error": None})})
    found = privately(STAYS, outputs, days, random)
    for name, error in expected.items():
        assert exactly(older, outputs, days)["figures"][name] == pytest.approx(error, rel=1e-5)
        assert found["figures"][name]["low"] < error < found["figures"][name]["high"]
    limit, share, _, _ = found["curves"]["smooth"]["errors"][10]
    assert share == pytest.approx(np.mean(abs(10 * 4 ** outputs[:, 0] - days) <= limit), abs=0.02)
    limit, share, _, _ = found["curves"]["smooth"]["baseline_errors"][10]
    assert share == pytest.approx(np.mean(abs(np.median(days) - days) <= limit), abs=0.03)


def test_only_a_new_study_counts_errors_in_days():
    new = load_study("length-of-stay")
    signed = Study.from_bytes(new.to_bytes().replace(b',"largest_error":80.0', b""))
    assert (len(new.task.parts()), len(signed.task.parts())) == (4, 3)
    assert [part.share for part in signed.task.parts()] == [0.35, 0.4, 0.25]


def test_with_errors_in_days_one_patient_still_moves_the_sum_by_at_most_one():
    random, measurement = np.random.default_rng(0), Measurement(STAYS)
    labels = np.float32([0, -3, 1e-30, 10, 3e38, np.inf, np.nan, 700, 4, 12])
    outputs = random.choice([0, 0.3, -1e30, 1e30], (len(labels), 1))
    patients, nothing = np.array([0, 1, 2, 3, 4, 5, 6, 7, 7, 7]), np.zeros((len(labels), 0), np.float32)
    examples = Examples(patients, patients, nothing, nothing, labels)
    for patient in range(8):
        own, others = (
            measurement.of(examples.take(rows), outputs[rows]) for rows in (patients == patient, patients != patient)
        )
        assert np.linalg.norm(own) <= 1 + 1e-9
        np.testing.assert_allclose(measurement.of(examples, outputs) - others, own, atol=1e-12)


def test_thresholds_are_checked_and_need_no_person():
    assert is_plain(study_for(3, "evaluation.thresholds=[0.1,0.2]"))
    for template, thresholds in (("icu-mortality", "[10]"), ("length-of-stay", "[0.1]")):
        with pytest.raises(UserError, match=r"evaluation\.thresholds"):
            load_study(template, [f"evaluation.thresholds={thresholds}"])


def test_smooth_curves_follow_the_population_within_their_bands():
    random, study = np.random.default_rng(0), STUDIES["binary"]
    logits, labels = scored("binary", 100_000, random)
    curves = privately(study, *scored("binary", 4000, random), random)["curves"]["smooth"]
    risks, (rates, recalls, _) = expit(logits[:, 0]), metrics.roc_curve(labels, logits)
    truths = {
        "roc": lambda rate: np.interp(rate, rates, recalls) * (rate > 0),
        "calibration": lambda risk: risk,
        "decision": lambda cut: np.mean((risks >= cut) * (labels - (1 - labels) * cut / (1 - cut))),
    }
    for name, truth in truths.items():
        assert np.mean([low <= truth(across) <= high for across, _, low, high in curves[name]]) > 0.8, name
        assert np.median([high - low for *_, low, high in curves[name]]) < 0.1, name
    assert (np.diff(np.array(curves["roc"])[:, 1]) >= 0).all()


@pytest.mark.parametrize(
    ("spread", "thresholds", "tone", "ending"),
    [
        (5, (), "good", "by a wide margin"),
        (1.3, (), "good", "beats treating all or none"),
        (0.44, (), "unsure", "only narrowly"),
        (0.44, (0.2, 0.001), "unsure", "only 1 of 2 thresholds"),
    ],
)
def test_strong_and_weak_models_do_not_read_alike(spread, thresholds, tone, ending):
    study, random = at(STUDIES["binary"], *thresholds), np.random.default_rng(0)
    found = privately(study, *calibrated(8000, spread, random), random)
    verdict = verdict_on(found, Notation(study))
    assert (verdict.tone, found["better_than_chance"], found["better_than_alternative"]) == (tone, True, not thresholds)
    assert verdict.headline.endswith(ending)


def test_a_model_that_does_harm_at_a_default_threshold_is_not_green():
    study, (logits, labels) = STUDIES["binary"], calibrated(8000, 1.5, random := np.random.default_rng(0))
    found = privately(study, logits - 2.3, labels, random)
    assert found["thresholds"][1]["figures"]["net_benefit_gain"]["low"] > 0
    assert (verdict_on(found, Notation(study)).tone, found["better_than_alternative"]) == ("unsure", False)


@pytest.mark.parametrize("count", [10, 250, 3000])
def test_a_model_that_is_judged_as_it_is_has_nothing_in_sample_or_held_out(count):
    study, random = study_for(3, "purpose=feasibility"), np.random.default_rng(0)
    found = privately(study, *scored("binary", count, random), random)
    text = str([found, sections_of(found, Notation(study)), verdict_on(found, Notation(study))]).lower()
    assert not any(words in text for words in ("held out", "held-out", "holdout", "in-sample"))


def test_the_bootstrap_draws_whole_patients_and_pairs_two_models():
    outputs, labels = scored("binary", 400, random := np.random.default_rng(0))
    task, patients = STUDIES["binary"].task, np.arange(400)

    def drawn(*examples):
        parts = resampled(task, *examples)
        return figures_in(task, parts.draws, parts)["auroc"]

    once, tenfold = drawn(outputs, labels, patients), drawn(*(one.repeat(10, 0) for one in (outputs, labels, patients)))
    assert tenfold.std() == pytest.approx(once.std(), rel=0.15)
    assert (once - drawn(outputs + random.normal(0, 0.1, outputs.shape), labels, patients)).std() < once.std() / 4


@pytest.mark.long
@pytest.mark.parametrize("is_private", [True, False])
@pytest.mark.parametrize("case", CASES)
def test_intervals_cover_the_figures_of_the_whole_population(case, is_private):
    (study, invented), random, covered = CASES[case], np.random.default_rng(0), defaultdict(list)
    truths = flattened(exactly(study, *invented(200_000, random)))
    for _ in range(100):
        sample = invented(2000 if is_private else 800, random)
        found = (
            flattened(privately(study, *sample, random))
            if is_private
            else flattened(exactly(study, *sample), "intervals")
        )
        for name in filter(found.get, found):
            covered[name].append(found[name]["low"] <= truths[name] <= found[name]["high"])
    assert covered.keys() == truths.keys()
    assert min(map(np.mean, covered.values())) >= 0.87  # Of 100 runs.
    assert np.mean(np.concatenate(list(covered.values()))) >= 0.93
