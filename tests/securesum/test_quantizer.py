import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from wardfed.analyses.analysis import findings_in
from wardfed.errors import UserError
from wardfed.learning.in_process import noised_total, run_in_process
from wardfed.learning.plan import Plan
from wardfed.models.inputs import Examples, summary_width, token_shape
from wardfed.privacy.randomness import LARGEST_NORMAL
from wardfed.securesum.quantizer import LEAST_STEPS_PER_SHARE, NoisyQuantizer
from wardfed.study_files.loading import template_path
from wardfed_coordinator.simulation.members import load_study_for


@given(st.floats(1e-3, 1e9), st.just(0.0) | st.floats(1e-6, 1e4), st.integers(2, 128))
def test_a_grid_keeps_the_noise_coarse_enough_and_has_room_for_all_sites_if_it_can(bound, deviation, sites):
    quantizer = NoisyQuantizer.for_roster(bound=bound, deviation=deviation, sites=sites, colluders=1)
    at_once = sites if deviation == 0 or deviation > bound / 1000 else 1
    assert at_once * round((quantizer.bound + LARGEST_NORMAL * quantizer.share_deviation) / quantizer.step) < 2**31
    assert quantizer.bound == bound or quantizer.bound > 2**27 * quantizer.share_deviation
    assert math.log2(quantizer.step).is_integer()
    assert quantizer.share_deviation == 0 or quantizer.share_deviation >= LEAST_STEPS_PER_SHARE * quantizer.step


@pytest.mark.parametrize(("sites", "colluders"), [(2, 1), (5, 1), (5, 3), (20, 0)])
def test_the_honest_sites_shares_alone_make_the_whole_noise(sites, colluders):
    quantizer = NoisyQuantizer.for_roster(bound=25_000, deviation=0.75, sites=sites, colluders=colluders)
    honest = quantizer.decode(sum(quantizer.encode(np.zeros(200_000)) for _ in range(sites - colluders)))
    assert honest.std() == pytest.approx(0.75, rel=0.01)
    assert abs(honest.mean()) < 0.01
    assert abs(stats.kurtosis(honest)) < 0.07


def test_clamping_comes_before_the_noise():
    quantizer = NoisyQuantizer.for_roster(bound=10, deviation=1, sites=2, colluders=1)
    values = quantizer.decode(quantizer.encode(np.full(100_000, np.inf)))
    assert (values.mean(), values.std()) == pytest.approx((10, 1), abs=0.02)


def test_a_large_count_and_a_small_gradient_both_survive():
    quantizer = NoisyQuantizer.for_roster(bound=100_000, deviation=0, sites=5, colluders=1)
    count, gradient = quantizer.decode(quantizer.encode(np.array([5000, 0.001])))
    assert count == 5000
    assert gradient == pytest.approx(0.001, rel=0.15)


def test_too_few_sites_are_refused():
    with pytest.raises(UserError, match="colluders"):
        NoisyQuantizer.for_roster(bound=1, deviation=1, sites=2, colluders=2)


@pytest.mark.parametrize("sites", [3, 20, 128])
@pytest.mark.parametrize("name", ["feasibility", "icu-mortality", "diabetes"])
def test_by_default_every_sum_carries_sites_of_eight_million_patients(name, sites):
    for private_sum in {one.release.name: one for one in Plan.of(load_study_for(name, [], sites)).sums}.values():
        large = np.array([8e6 * private_sum.clip_norm])
        total = noised_total(private_sum, [large] * 3 + [np.zeros(1)] * (sites - 3))
        assert total == pytest.approx(3 * large, abs=10 * private_sum.full_deviation)


def test_feasibility_counts_a_site_that_is_larger_than_its_study_expects(tmp_path):
    text = template_path("icu-mortality").read_text().replace("[privacy]", "[privacy]\nmost_patients_per_site = 100000")
    (path := tmp_path / "study.toml").write_text(text)
    study = load_study_for("feasibility", [f"about={path}"], 3)
    patients = np.arange(290_000)
    summaries, tokens = (
        np.zeros((len(patients), *shape), np.float32) for shape in ([summary_width(study)], token_shape(study))
    )
    large = Examples(patients.astype(object), patients, summaries, tokens, (patients % 1000 < 85).astype(np.float32))
    found = findings_in(run_in_process(Plan.of(study), [large, *[large.take(patients[:0])] * 2]), 3)
    assert found["patients"]["estimate"] == pytest.approx(290_000, abs=500)
    assert found["outcome"]["death_in_hospital"]["estimate"] == pytest.approx(0.085, abs=0.002)
