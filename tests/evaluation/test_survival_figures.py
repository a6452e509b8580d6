"""Exact survival figures against plain loops and SciPy, and private ones against the exact."""

import numpy as np
import pytest
from scipy import stats

from tests.evaluation.test_figures import DEVIATION, noised
from tests.support import study_of
from tests.tasks.lifetimes import TASK, labels_of, lifetimes
from wardfed.evaluation.estimates import TOO_FEW, estimates
from wardfed.results.exact_metrics import figures_for

STUDY = study_of(TASK, {"static": {"x": {"normal": [0, 1], "plausible": [-9, 9]}}})


def scored(count, random, middle=-1.0, signal=1.0, shift=0.0):
    """A model's outputs, and labels that follow them as far as `signal` says, at a hazard that is lower by `shift`."""
    scores = random.normal(0, 1, count)
    return (middle + shift + scores)[:, None], labels_of(*lifetimes(middle + signal * scores, random))


def privately(outputs, labels, random):
    return estimates(STUDY, noised(STUDY, outputs, labels, random), DEVIATION, None)


@pytest.mark.parametrize("seed", range(3))
def test_exact_figures_are_harrells_and_kaplan_meiers(seed):
    outputs, labels = scored(200, np.random.default_rng(seed))
    scores, is_event = outputs.round(1)[:, 0], labels > 0
    times = np.ceil(abs(labels.astype(float)) * 30) / 30  # With ties of every sort.
    pairs = [
        (np.sign(scores[first] - scores[other]) + 1) / 2
        for first in np.flatnonzero(is_event)
        for other in range(len(times))
        if times[first] < times[other] or (times[first] == times[other] and not is_event[other])
    ]
    observed = float(stats.ecdf(stats.CensoredData.right_censored(times, ~is_event)).cdf.evaluate(1))
    predicted = np.mean(1 - np.exp(-np.exp(scores)))
    assert figures_for(STUDY.task, scores[:, None], labels_of(times, is_event)) == pytest.approx(
        {
            "concordance": np.mean(pairs),
            "observed_risk": observed,
            "mean_risk": predicted,
            "excess_risk": predicted - observed,
        }
    )


def test_what_the_records_cannot_show_is_not_given():
    outputs = np.array([[1.0], [0.0]])
    assert figures_for(STUDY.task, outputs, np.float32([-0.5, -1])) is None
    assert figures_for(STUDY.task, outputs, np.float32([0.2, -0.5])).keys() == {"concordance", "mean_risk"}


@pytest.mark.parametrize(("count", "middle"), [(600, -1.0), (2000, -2.0), (1000, 0.3)])
def test_private_figures_are_near_the_exact_and_cover_them(count, middle):
    random, errors, covered = np.random.default_rng(0), [], []
    for _ in range(20):
        outputs, labels = scored(count, random, middle)
        found, exact = privately(outputs, labels, random), figures_for(STUDY.task, outputs, labels)
        errors.append([found["figures"][name]["estimate"] - exact[name] for name in exact])
        covered.append(
            [found["figures"][name]["low"] <= exact[name] <= found["figures"][name]["high"] for name in exact]
        )
        assert found["better_than_chance"]
    assert abs(np.mean(errors, 0)).max() < 0.02
    assert np.mean(covered, 0).min() >= 0.9


def test_bands_show_risks_that_run_high():
    random = np.random.default_rng(0)
    found = privately(*scored(8000, random, shift=0.7), random)
    assert found["figures"]["excess_risk"]["low"] > 0.1
    bands = found["curves"]["calibration"]
    assert len(bands) == 4
    assert all(band["observed"]["high"] < band["predicted"] for band in bands)
    for band in bands:  # Half the hazard, roughly, since risks differ within a band.
        assert band["observed"]["estimate"] == pytest.approx(1 - (1 - band["predicted"]) ** 0.5, abs=0.05)


def test_a_useless_model_is_not_called_better_than_chance():
    random = np.random.default_rng(0)
    assert not any(privately(*scored(1000, random, signal=0), random)["better_than_chance"] for _ in range(20))


@pytest.mark.parametrize(("count", "middle"), [(0, -1), (30, -1), (3000, -9)])
def test_too_few_patients_or_events_give_no_figures(count, middle):
    random = np.random.default_rng(0)
    found = privately(*scored(count, random, middle), random)
    assert (found["figures"], found["withheld"]) == (None, {"figures": TOO_FEW})
