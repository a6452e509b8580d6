import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from wardfed.errors import UserError
from wardfed.privacy.randomness import LARGEST_NORMAL
from wardfed.securesum.grid import LEAST_STEPS_PER_SHARE, NoisyGrid


@given(st.floats(1e-3, 1e9), st.floats(0, 1e4), st.integers(2, 128))
def test_a_grid_cannot_wrap_and_keeps_the_noise_coarse_enough(bound, deviation, sites):
    try:
        grid = NoisyGrid.for_roster(bound=bound, deviation=deviation, sites=sites, colluders=1)
    except UserError:
        assert deviation < bound / 1000
        return
    assert sites * round((bound + LARGEST_NORMAL * grid.share_deviation) / grid.step) < 2**31
    assert math.log2(grid.step).is_integer()
    assert grid.share_deviation == 0 or grid.share_deviation >= LEAST_STEPS_PER_SHARE * grid.step


@pytest.mark.parametrize(("sites", "colluders"), [(2, 1), (5, 1), (5, 3), (20, 0)])
def test_the_honest_sites_shares_alone_make_the_whole_noise(sites, colluders):
    grid = NoisyGrid.for_roster(bound=25_000, deviation=0.75, sites=sites, colluders=colluders)
    honest = grid.decode(sum(grid.encode(np.zeros(200_000)) for _ in range(sites - colluders)))
    assert honest.std() == pytest.approx(0.75, rel=0.01)
    assert abs(honest.mean()) < 0.01
    assert abs(stats.kurtosis(honest)) < 0.07


def test_clamping_comes_before_the_noise():
    grid = NoisyGrid.for_roster(bound=10, deviation=1, sites=2, colluders=1)
    values = grid.decode(grid.encode(np.full(100_000, np.inf)))
    assert (values.mean(), values.std()) == pytest.approx((10, 1), abs=0.02)


def test_a_large_count_and_a_small_gradient_both_survive():
    grid = NoisyGrid.for_roster(bound=100_000, deviation=0, sites=5, colluders=1)
    count, gradient = grid.decode(grid.encode(np.array([5000, 0.001])))
    assert count == 5000
    assert gradient == pytest.approx(0.001, rel=0.15)


def test_too_few_sites_and_too_fine_a_noise_are_refused():
    with pytest.raises(UserError, match="colluders"):
        NoisyGrid.for_roster(bound=1, deviation=1, sites=2, colluders=2)
    with pytest.raises(UserError, match="most_patients_per_site"):
        NoisyGrid.for_roster(bound=1e9, deviation=1, sites=100, colluders=1)
