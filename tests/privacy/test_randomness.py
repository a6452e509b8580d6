import random

import numpy as np
import pytest
import torch
from scipy import special, stats

from wardfed.privacy.optimizer import SecureNoiseOptimizer
from wardfed.privacy.randomness import LARGEST_NORMAL, gaussian_noise, poisson_sample


def optimizer_noise():
    parameter = torch.nn.Parameter(torch.zeros(100_000))
    parameter.grad = torch.zeros_like(parameter)
    sgd = torch.optim.SGD([parameter], lr=1)
    SecureNoiseOptimizer(sgd, noise_multiplier=3, max_grad_norm=0.25, expected_batch_size=10).step()
    return parameter.detach().numpy()


@pytest.mark.parametrize("draw", [lambda: gaussian_noise(1, 50), lambda: poisson_sample(500, 0.5), optimizer_noise])
def test_no_seed_reaches_noise_or_sampling(draw):
    def seeded():
        for seed in (random.seed, np.random.seed, torch.manual_seed):
            seed(0)
        return draw()

    assert not np.array_equal(seeded(), seeded())


def test_noise_is_gaussian_and_within_its_stated_reach():
    assert stats.kstest(gaussian_noise(0.25, 500_000), stats.norm(scale=0.25).cdf).pvalue > 1e-8
    assert -special.ndtri(2.0**-53) < LARGEST_NORMAL


def test_the_optimizer_adds_the_full_noise():
    assert optimizer_noise().std() == pytest.approx(3 * 0.25 / 10, rel=0.015)


@pytest.mark.parametrize("patients", [1000, 600])
def test_batches_are_poisson_at_the_configured_rate(patients):
    sizes = [len(poisson_sample(patients, 0.016)) for _ in range(5000)]
    assert np.mean(sizes) == pytest.approx(0.016 * patients, rel=0.03)
    assert np.var(sizes) == pytest.approx(0.016 * 0.984 * patients, rel=0.13)
