"""The audit's noise is never seeded. A bound at QUICK_CHANCE is too high once in 10^8 runs at most, and each
fault's expected share of right guesses is over eight deviations above what it takes to catch it."""

import math
from functools import partial

import numpy as np
import pytest
from dp_accounting.gaussian_mechanism import get_sigma_gaussian
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, ndtr
from scipy.stats import binom

from benchmarks.audit import AIMED, QUICK_CASES, QUICK_CHANCE, Case, audit
from benchmarks.audit_bounds import gaussian_bound, general_bound, one_run_bound
from benchmarks.audit_faults import (
    BY_STAY,
    KNOWN_HOLDOUT,
    NO_CLIPPING,
    NO_COLLUDER,
    NO_PADDING,
    NO_SAMPLING,
    NONE,
    QUARTER,
)
from benchmarks.audit_rounding import settings_on_the_edge

EPSILON, DELTA = 1.6, 1e-5
SIGMA = get_sigma_gaussian(EPSILON, DELTA)


def named(case):
    return f"{case.attack}, {case.fault}"


@pytest.mark.parametrize("case", QUICK_CASES, ids=named)
def test_the_claim_stands_and_a_planted_fault_is_caught(case):
    if case.attack == "rounding" and not settings_on_the_edge():
        pytest.skip("this CPU's vector and scalar kernels agree")
    result = audit(case, QUICK_CHANCE)
    assert (result["bound"] > result["claimed"]) == (case.fault != NONE), result
    assert result["claimed"] == pytest.approx(EPSILON, abs=0.01)


@pytest.mark.long
@pytest.mark.parametrize(
    "case",
    [
        Case("self-set", QUARTER, 2),
        Case("fedsgd", NO_CLIPPING, 2),
        Case("fedsgd", NO_SAMPLING, 8),
        Case("fedsgd", BY_STAY, 8),
        Case("trees", BY_STAY, 8),
        Case("fedsgd", NO_COLLUDER, 150),
        Case("holdout", KNOWN_HOLDOUT, 1500),
    ],
    ids=named,
)
def test_other_faults_are_caught(case):
    """Only a miss fails here, so the bound may be a tighter one."""
    result = audit(case, 0.01)
    assert result["bound"] > result["claimed"], result


@pytest.mark.long
def test_reply_times_without_padding_are_caught(monkeypatch):
    """With a network so slow that one patient stands out on a busy machine too."""
    monkeypatch.setitem(AIMED, "timing", partial(AIMED["timing"], tokens=512, layers=12))
    result = audit(Case("timing", NO_PADDING, 60), 0.01)
    assert result["bound"] > result["claimed"], result


@pytest.mark.long
def test_reply_times_do_not_show_one_patient():
    result = audit(Case("timing", NONE, 60), QUICK_CHANCE)
    assert result["bound"] < result["claimed"], result


@pytest.mark.long
@pytest.mark.parametrize("attack", ["fedsgd", "self-set"])
def test_the_audit_comes_close_to_the_claim(attack):
    result = audit(Case(attack, NONE, 100), QUICK_CHANCE)
    assert 1.1 < result["bound"] < result["claimed"]


@pytest.mark.parametrize(("guesses", "chance"), [(100, 0.05), (4000, QUICK_CHANCE), (100_000, 0.01)])
def test_the_gaussian_bound_passes_the_true_epsilon_exactly_as_rarely_as_it_says(guesses, chance):
    rare = int(binom.isf(chance, guesses, ndtr(0.5 / SIGMA))) + 1
    assert gaussian_bound(rare - 1, guesses, DELTA, chance) <= EPSILON < gaussian_bound(rare, guesses, DELTA, chance)


def test_the_one_run_bound_is_exact_for_randomised_response():
    rare = int(binom.isf(0.05, 1000, expit(EPSILON))) + 1
    assert one_run_bound(rare - 1, 1000, 1000, 0, 0.05) <= EPSILON < one_run_bound(rare, 1000, 1000, 0, 0.05)


def test_a_mechanism_that_tells_all_with_chance_delta_is_not_blamed():
    assert one_run_bound(100, 100, 100, 0.05, 0.05) < 0.5 < 3 < one_run_bound(100, 100, 100, 0, 0.05)


@given(st.integers(0, 300), st.integers(1, 300))
def test_a_bound_is_finite_and_rises_with_the_right_guesses(right, wrong):
    for bound in (gaussian_bound, lambda right, guesses, *rest: one_run_bound(right, guesses, guesses, *rest)):
        fewer, more = (bound(count, right + wrong, DELTA, 0.01) for count in (right, right + 1))
        assert 0 <= fewer <= more < math.inf
        assert right > wrong or fewer == 0


@pytest.mark.parametrize(("signal", "low", "high"), [(0, 0, 0.01), (1, 0.5, EPSILON), (4, EPSILON, 8)])
def test_the_general_bound_on_gaussian_scores(signal, low, high):
    random = np.random.default_rng(0)
    is_in = random.random(20_000) < 0.5
    assert low <= general_bound(random.normal(signal * is_in, SIGMA), is_in, DELTA, 0.01) < high
