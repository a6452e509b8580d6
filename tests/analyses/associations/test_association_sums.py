"""What privacy and the sites' agreement rest on: each sum's bound, and arithmetic with fixed bits."""

import os
import subprocess
import sys
from collections import defaultdict
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.analyses.associations.cohorts import TASKS, examples_of, study_for, table_of
from tests.services import PLAIN_KERNELS
from tests.support import ROOT
from wardfed.analyses.associations import matrices
from wardfed.learning.local import LocalData
from wardfed.learning.recipe import initial_state, recipe_of

CPU = torch.device("cpu")
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def sums_of(study):
    return recipe_of(study).sums(defaultdict(lambda: 1.0), 1.0)


def hostile_states(state, random):
    """The state with one entry forged, and with matrices whose large entries cancel."""
    size = len(state["coefficients"])
    cancelling = np.eye(size) * 1e-9 + np.tril(random.choice([-1.0, 1.0], (size, size)), -1)
    yield state.updated(score_bound=cancelling.ravel(), information_bound=cancelling.ravel())
    yield state.updated(coefficients=random.choice([-1e9, 1e9], size), scales=state["scales"] / 100)
    yield state.updated(score_bound=state["score_bound"] / 1e6, information_bound=state["information_bound"] / 1e6)
    for name in "coefficients", "score_bound", "scales", "finest", "baseline", "level_shares":
        yield state.updated(**{name: random.choice([np.nan, np.inf, -1e300, 0, 1], len(state[name]))})


@pytest.mark.parametrize("regression", TASKS)
@pytest.mark.parametrize("each", [3, pytest.param(1, marks=pytest.mark.long)])
def test_one_patient_moves_no_sum_by_more_than_its_bound(regression, each):
    study = study_for(regression, "analysis.missing=indicator", examples="each" if each > 1 else "first")
    examples, random = examples_of(table_of(300), study), np.random.default_rng(0)
    examples = replace(examples, patients=np.arange(len(examples)) // each)
    absurd = replace(examples, summaries=examples.summaries.copy(), labels=examples.labels.copy())
    absurd.summaries[:each, :2] = 40, 1e30
    absurd.labels[:each] = 3e38 if regression == "linear" else 1
    # The first patient comes and goes, so that everyone else changes place.
    without, *neighbours = (
        LocalData(study, one, CPU) for one in (examples.take(examples.patients > 0), examples, absurd)
    )
    state, tried, reached = initial_state(study), set(), 0.0
    for private_sum in sums_of(study):
        total = private_sum.contribute(state, without)
        for forged in () if private_sum.release in tried else (state, *hostile_states(state, random)):
            others = private_sum.contribute(forged, without)
            moved = [np.linalg.norm(private_sum.contribute(forged, site) - others) for site in neighbours]
            assert max(moved) <= private_sum.heaviest
            assert moved[0] > 0 or forged is not state
            reached = max(reached, max(moved) / private_sum.clip_norm * ("steps" in private_sum.release.name))
        tried.add(private_sum.release)
        state = private_sum.advance(state, 30 * total)
    assert reached > 0.999


@pytest.mark.parametrize("regression", TASKS)
def test_forged_totals_leave_a_finite_state_and_findings(regression):
    study, random = study_for(regression), np.random.default_rng(0)
    for size in 0, 30, 1e8:
        state = initial_state(study)
        for private_sum in sums_of(study):
            state = private_sum.advance(state, size * random.normal(size=private_sum.length))
        assert all(np.isfinite(entry).all() for entry in state.values())
        analysis = recipe_of(study)
        assert len(analysis.findings(analysis.totals(state), None, 3)["coefficients"]) == 4


@pytest.mark.parametrize("regression", TASKS)
def test_a_site_without_a_complete_case_adds_nothing_to_the_fit(regression):
    study = study_for(regression, examples="each")
    examples = examples_of(table_of(5), study)
    examples.summaries[:] = 0
    opted_out = LocalData(study, examples, CPU)
    opted_out.leave_out(set(examples.patient_ids))
    for private_sum in sums_of(study):
        assert not private_sum.contribute(initial_state(study), opted_out).any()
        total = private_sum.contribute(initial_state(study), LocalData(study, examples, CPU))
        assert not total.any() or private_sum.release.name in ("outcomes", "levels", "locations")


def test_an_opt_out_during_the_run_is_in_no_later_sum():
    study = study_for("logistic")
    examples, step, state = examples_of(table_of(20), study), sums_of(study)[-2], initial_state(study)
    local, rest = (LocalData(study, one, CPU) for one in (examples, examples.take(np.arange(1, 20))))
    before = step.contribute(state, local)
    local.leave_out({examples.patient_ids[0]})
    assert step.contribute(state, local).tolist() == step.contribute(state, rest).tolist() != before.tolist()


@settings(max_examples=10, deadline=None)
@given(st.integers(0, 2**32), st.integers(1, 128), st.floats(1e-12, 1e12))
def test_a_product_over_examples_is_exact(seed, size, scale):
    random = np.random.default_rng(seed)
    weights = np.rint(random.uniform(2**19, 2**20, (2, size))) * 2.0 ** np.floor(np.log2(scale) - 20) * [[1], [-1]]
    values = np.rint(random.uniform(2**25, 2**26, (size, 3))) / 2**16
    exact = np.vectorize(Fraction)(weights) @ np.vectorize(Fraction)(values)
    assert scale < 1e-9 or matrices.exact_product(weights, values).tolist() == exact.tolist()
    alone = [matrices.exact_product(weights * np.pi, values[:, [at]] / np.e) for at in range(3)]
    assert np.hstack(alone).tolist() == matrices.exact_product(weights * np.pi, values / np.e).tolist()


def test_the_matrix_work_agrees_with_lapack():
    columns = np.random.default_rng(0).normal(size=(7, 20))
    factor = matrices.root(matrix := matrices.product(columns, columns.T))
    np.testing.assert_allclose(factor, np.linalg.cholesky(columns @ columns.T), atol=1e-8)
    np.testing.assert_allclose(matrices.inverse(factor), np.linalg.inv(factor), atol=1e-12)
    assert np.linalg.norm(matrices.packed(matrix)) == pytest.approx(np.linalg.norm(matrix))
    np.testing.assert_allclose(matrices.unpacked(matrices.packed(matrix), 7), matrix)
    assert 2 < np.linalg.eigvalsh(matrices.raised(matrix - 30 * np.eye(7), 2))[0] < 20


def digests_after_fixed_totals():
    digests = []
    for study in map(study_for, TASKS):
        state, random = initial_state(study), np.random.default_rng(0)
        for private_sum in sums_of(study):
            state = private_sum.advance(state, random.integers(-20, 200, private_sum.length) / 8)
        digests.append(state.digest.hex())
    return digests


@pytest.mark.long
def test_an_older_cpu_reaches_the_same_state():
    older = PLAIN_KERNELS | {"OPENBLAS_CORETYPE": "Nehalem"}
    code = f"from {__name__} import *; print(*digests_after_fixed_totals())"
    shown = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, env=os.environ | older, text=True)
    assert shown.split() == digests_after_fixed_totals()
