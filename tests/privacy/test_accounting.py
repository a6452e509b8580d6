import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from opacus.accountants import PRVAccountant
from scipy.special import ndtr
from scipy.stats import norm

from tests.support import study_for
from wardfed.errors import UserError
from wardfed.learning.plan import Plan
from wardfed.privacy import accounting
from wardfed.privacy.accounting import epsilon_of, least_multiplier
from wardfed.privacy.releases import Release
from wardfed_coordinator.simulation.members import load_study_for

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:opacus", "ignore::RuntimeWarning:opacus")


def opacus_accountant(releases, population):
    """Opacus's accountant shares no code with ours."""
    accountant = PRVAccountant()
    accountant.history = [
        (release.noise_multiplier, release.sample_rate, release.count)
        for release in releases
        if release.population == population
    ]
    return accountant


def second_opinion(privacy, population):
    """Its answer is above the truth by its stated error."""
    error = privacy.epsilon / 1000
    return opacus_accountant(privacy.releases, population).get_epsilon(privacy.delta, eps_error=error) - error


def second_opinion_of_delta(releases, epsilon, delta):
    """Takes Opacus's privacy loss in training, and for each of its values the holdout's Gaussian tail in closed form.

    Ours goes the other way round. Returns δ for adding the patient, and for removing them.
    """
    held_out = [one for one in releases if one.population == "holdout"]
    share, shift, factor = (
        held_out[0].secret_share,
        sum(one.noise_multiplier**-2 for one in held_out) ** 0.5,
        np.exp(epsilon),
    )
    losses = opacus_accountant(releases, "train")._get_dprv(eps_error=epsilon / 300, delta_error=delta / 1000)
    is_known = losses.pmf > 1e-14  # Below, there is only the rounding of its Fourier transform.
    ratios = np.exp(losses.domain.ts[is_known])
    without, trained = losses.pmf[is_known] / ratios, (1 - share) * ratios

    def tails(cuts):
        """The chances that H exceeds each cut, with the patient and without."""
        logs = np.log(cuts.clip(1e-300)) / shift
        return ndtr(shift / 2 - logs), ndtr(-shift / 2 - logs)

    present, absent = tails((factor - trained) / share)
    added = share * present - (factor - trained) * absent
    present, absent = tails((1 / factor - trained) / share)
    removed = (1 - factor * trained) * (1 - absent) - factor * share * (1 - present)
    return without @ added, without @ removed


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
    assert 0.96 * epsilon < second_opinion(privacy, "train") <= 1.0002 * privacy.epsilon
    assert 0.7e-5 < max(second_opinion_of_delta(privacy.releases, privacy.epsilon, privacy.delta)) <= 1.002e-5
    assert epsilon_of(privacy.releases, privacy.delta) <= privacy.epsilon <= epsilon


@pytest.mark.parametrize("holdout", [0.5, *(pytest.param(one, marks=pytest.mark.long) for one in (0.01, 0.1, 0.3))])
def test_a_second_accountant_confirms_a_sites_true_releases_for_any_holdout(holdout):
    plan = Plan.of(study_for(5, f"evaluation.holdout={holdout}"))
    assert 0.6e-5 < max(second_opinion_of_delta(plan.site_releases, plan.privacy.epsilon, 1e-5)) <= 1.002e-5


@given(st.floats(0.3, 3), st.floats(0.3, 3), st.floats(0.01, 0.5))
def test_a_secret_holdouts_epsilon_holds_for_two_gaussians_and_is_tight(trained, held_out, share):
    """The densities are integrated over a plane, with no accountant."""
    releases = [
        Release(name="gradient", noise_multiplier=1 / trained),
        Release(name="evaluation", population="holdout", noise_multiplier=1 / held_out, secret_share=share),
    ]
    epsilon, line = epsilon_of(releases, 1e-3), np.linspace(-8, 11, 500)
    at_zero, at_trained, at_held_out = (norm.pdf(line, mean) * (line[1] - line[0]) for mean in (0, trained, held_out))
    absent = np.outer(at_zero, at_zero)
    present = (1 - share) * np.outer(at_trained, at_zero) + share * np.outer(at_zero, at_held_out)
    delta = max(
        (one - math.exp(epsilon) * other).clip(0).sum() for one, other in ((absent, present), (present, absent))
    )
    assert delta <= 1.005e-3
    assert delta > 0.95e-3 or epsilon == epsilon_of(releases[:1], 1e-3)


def test_only_a_holdout_of_whole_units_counts_as_secret():
    studies = study_for(5), load_study_for("ecg-beats", [], 5), study_for(5).model_copy(update={"format_version": 1})
    releases = [Plan.of(study).privacy.releases[-1] for study in studies]
    assert [one.secret_share for one in releases] == [0.1, None, None]
    assert releases[0].noise_multiplier < 1.1 < 2.4 < releases[2].noise_multiplier
    assert "secret" not in releases[2].model_dump_json()  # Masks depend on it, and older sites do not know the key.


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
        0.98 * epsilon_of(stated.releases, stated.delta)
        < epsilon_of(plan.site_releases, stated.delta)
        <= stated.epsilon
    )
    assert epsilon_of(stated.releases + workloads, stated.delta) > epsilon_of(stated.releases, stated.delta)
