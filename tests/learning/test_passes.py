"""Passes show nothing of who is in them, and no patient changes where the others stand."""

from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from tests.learning.devices import random_examples
from tests.support import study_of
from wardfed.learning.local import LocalData
from wardfed.learning.passes import Passes
from wardfed.learning.plan import Plan
from wardfed.learning.recipe import initial_state
from wardfed.models import batches
from wardfed.models.batches import Batches
from wardfed.privacy.workload import Workload

CPU = torch.device("cpu")
STUDY = study_of(
    {"window_hours": 0, "examples": "each", "most_examples": 8},
    {"categories": {"x": [0, 1]}},
    model={"kind": "linear"},
    training={"sample_rate": 1.0, "clip_norm": 1e-3},
)


def passes_of(examples, workload, rate=1.0):
    of_examples = Batches(STUDY, examples, CPU)
    return list(Passes(of_examples, workload).of(np.arange(of_examples.patients), rate))


@given(st.lists(st.integers(1, 8), min_size=1, max_size=4), st.integers(0, 80), st.sampled_from([0.5, 1.0]))
def test_the_passes_have_the_same_shapes_whoever_is_in_them_and_hold_each_row_once(lengths, patients, rate):
    workload, examples = Workload((1500, 100, 100, 100)), random_examples(STUDY, patients, lengths)
    some, none = passes_of(examples, workload, rate), passes_of(random_examples(STUDY, 0), workload, rate)
    assert [batch.summaries.shape for batch in some] == [batch.summaries.shape for batch in none]
    assert sorted(torch.cat([batch.rows[batch.is_real] for batch in some]).tolist()) == list(range(len(examples)))
    assert not any(batch.summaries[~batch.is_real[:, 0]].any() for batch in some)


def test_a_sample_that_outgrows_its_capacity_loses_nobody():
    assert (
        sum(int(batch.is_real.sum()) for batch in passes_of(random_examples(STUDY, 200, [1]), Workload((10,)))) == 200
    )


@pytest.mark.parametrize("patients", [2, 4])
def test_two_patients_take_every_pair_of_slots_equally_often_whoever_else_is_there(patients, monkeypatch):
    monkeypatch.setattr(batches, "_MOST_PATIENTS_PER_PASS", 2)
    examples, places = random_examples(STUDY, patients, [1]), Counter()
    for _ in range(600):
        rows = torch.cat([batch.rows.where(batch.is_real, -1) for batch in passes_of(examples, Workload((4,)))])
        places[tuple(rows.flatten().tolist().index(row) for row in (0, 1))] += 1
    assert len(places) == 12
    assert stats.chisquare(list(places.values())).pvalue > 1e-8


def test_on_a_device_whose_slots_disagree_wholly_one_patient_still_counts_for_one(monkeypatch):
    """Half of a pass has the opposite gradient to the rest, so slots that were filled in order would show."""
    honest = LocalData.losses

    def uneven(local, batch, **how):
        signs = torch.where(torch.arange(len(batch.rows)) < len(batch.rows) // 2, 1.0, -1.0)
        return honest(local, batch, **how) * signs

    monkeypatch.setattr(LocalData, "losses", uneven)
    plan, one = Plan.of(STUDY), random_examples(STUDY, 1, [1])
    gradient, state = plan.sums[1], initial_state(STUDY)

    def mean(patients):
        local = plan.prepare(LocalData(STUDY, type(one).joined([one] * patients), CPU))
        return np.mean([gradient.contribute(state, local) for _ in range(60)], axis=0)

    # The mean of 60 sums of 64 random signs has a deviation of about one clip norm.
    assert np.linalg.norm(mean(65) - mean(64)) < 10 * gradient.clip_norm


@given(st.lists(st.integers(1, 64), max_size=50), st.floats(0.1, 100))
def test_a_workload_is_never_below_the_patients(sizes, deviation):
    sizes = np.array(sizes, np.intp)
    exact, noised = Workload.exact(sizes, 64), Workload.noised(sizes, 64, deviation)
    assert len(exact.patients) == len(noised.patients) == 7
    assert all(map(int.__le__, exact.patients, noised.patients))
    assert sizes.sum() <= exact.rows <= 2 * sizes.sum()


def test_a_workload_has_the_noise_that_is_charged():
    plan, local = Plan.of(STUDY), LocalData(STUDY, random_examples(STUDY, 50), CPU)
    draws = [plan.prepare(local).workloads for _ in range(1000)]
    releases = [one for one in plan.site_releases if one.name == "workload"]
    assert [one.population for one in releases] == ["train", "holdout"]
    for release in releases:
        counts = np.array([drawn[release.population].patients for drawn in draws])
        assert (counts - counts.mean(0)).std() == pytest.approx(release.noise_multiplier, rel=0.08)


@pytest.mark.parametrize(("patients", "rate"), [(0, 0.5), (160, 1.0), (1500, 0.5), (200, 1e-4), (5_000_000, 0.01)])
def test_a_capacity_is_the_least_that_a_sample_all_but_never_exceeds(patients, rate):
    (capacity,) = Workload((patients,)).capacities(rate)
    assert stats.binom.sf(capacity, patients, rate) <= 2.0**-64 < stats.binom.sf(capacity - 1, patients, rate)
