import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from opacus.accountants import PRVAccountant

from tests.support import study_for
from wardfed.errors import UserError
from wardfed.learning.plan import Plan
from wardfed.privacy import accounting
from wardfed.privacy.accounting import epsilon_of, least_multiplier
from wardfed.privacy.releases import Release
from wardfed_coordinator.simulation.members import load_study_for

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:opacus", "ignore::RuntimeWarning:opacus")


def second_opinion(privacy, population):
    """Opacus's accountant shares no code with ours. Its answer is above the truth by its stated error."""
    accountant, error = PRVAccountant(), privacy.epsilon / 1000
    accountant.history = [
        (release.noise_multiplier, release.sample_rate, release.count)
        for release in privacy.releases
        if release.population == population
    ]
    return accountant.get_epsilon(privacy.delta, eps_error=error) - error


@pytest.mark.parametrize("epsilon", [1.6, *(pytest.param(one, marks=pytest.mark.long) for one in (0.1, 0.5, 8))])
@pytest.mark.parametrize(
    "training",
    [
        (),
        ("training.algorithm=fedavg", "training.local_epochs=2"),
        pytest.param(("training.sample_rate=0.02", "training.rounds=1000"), marks=pytest.mark.long),
        ("training.sample_rate=1", "training.rounds=1"),
    ],
)
def test_a_second_accountant_confirms_that_the_whole_plan_fits_and_wastes_little(epsilon, training):
    privacy = Plan.of(study_for(5, f"privacy.epsilon={epsilon}", *training)).privacy
    for population in ("train", "holdout"):
        assert 0.96 * epsilon < second_opinion(privacy, population) <= 1.0002 * privacy.epsilon
    assert epsilon_of(privacy.releases, privacy.delta) <= privacy.epsilon <= epsilon


CURVES = {
    "smooth": lambda ratio: ratio,
    "steep": lambda ratio: ratio**9,
    "with a fixed part": lambda ratio: math.sqrt(0.99 + 0.01 * ratio**2),
    "a step": lambda ratio: 2 if ratio > 1 else 0.5,
    "from infinity to zero": lambda ratio: math.inf if ratio > 1 else 0,
}


@pytest.mark.parametrize("curve", CURVES)
@given(hundredths=st.integers(1, 2000) | st.integers(1, 2 * 10**8))
def test_the_search_finds_the_least_noise_that_fits_in_few_tries(curve, hundredths):
    tries = []

    def spent(noise, _):
        tries.append(noise)
        return CURVES[curve]((hundredths - 0.5) / 100 / noise)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(accounting, "epsilon_of", spent)
        if hundredths > 10**8:
            with pytest.raises(UserError, match="No noise reaches"):
                least_multiplier(lambda noise: noise, 1, 1e-5)
        else:
            assert least_multiplier(lambda noise: noise, 1, 1e-5) == max(hundredths, 30) / 100
    assert len(tries) < 50


def test_the_statement_counts_every_release():
    plan = Plan.of(study_for(5, "training.algorithm=fedavg", "training.local_epochs=3", "training.sample_rate=0.25"))
    counts = {release.name: release.count for release in plan.privacy.releases}
    assert counts == {"statistics": 1, "count": 1, "gradient": plan.study.training.rounds * 12, "evaluation": 1}


@pytest.mark.parametrize(("noise", "rate"), [(50, 0.001), (0.3, 0.001), (1, 0.1)])
def test_epsilon_is_never_negative_and_never_falls(noise, rate):
    spent = [
        epsilon_of([Release(name="gradient", noise_multiplier=noise, sample_rate=rate, count=count)], 1e-5)
        for count in (1, 10, 100, 10_000)
    ]
    assert 0 <= spent[0] < spent[-1] < float("inf")
    assert spent == sorted(spent)


@pytest.mark.parametrize(
    "extreme",
    [
        ("privacy.epsilon=50", "training.rounds=1", "training.sample_rate=0.0001"),
        ("privacy.epsilon=0.01", "training.rounds=10000", "training.sample_rate=1"),
        ("privacy.delta=1e-10", "training.rounds=10000", "training.sample_rate=0.0001"),
    ],
)
def test_extreme_studies_get_a_bound(extreme):
    plan = Plan.of(study_for(2, *extreme))
    assert 0 < epsilon_of(plan.privacy.releases, plan.privacy.delta) <= plan.study.privacy.epsilon


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        ("icu-mortality", []),
        ("icu-mortality", ["training.algorithm=fedavg"]),
        ("icu-mortality", ["privacy.epsilon=0.01", "privacy.delta=1e-7"]),
        ("icu-mortality", ["privacy.epsilon=8", "training.sample_rate=0.01"]),
        ("diabetes", []),
        ("feasibility", []),
    ],
)
def test_a_sites_workloads_fit_in_the_stated_epsilon_and_need_the_spare_weight(name, overrides):
    plan = Plan.of(load_study_for(name, overrides, 5))
    stated, workloads = plan.privacy, [one for one in plan.site_releases if one.name == "workload"]
    assert {one.population for one in workloads} == {one.population for one in stated.releases}
    assert (
        epsilon_of(stated.releases, stated.delta) - 0.01
        < epsilon_of(plan.site_releases, stated.delta)
        <= stated.epsilon
    )
    assert epsilon_of(stated.releases + workloads, stated.delta) > epsilon_of(stated.releases, stated.delta)
