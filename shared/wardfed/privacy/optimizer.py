"""Opacus's optimizer, with noise from our own generator."""

import torch
from opacus.optimizers import DPOptimizerFastGradientClipping

from wardfed.privacy.randomness import gaussian_noise


class SecureNoiseOptimizer(DPOptimizerFastGradientClipping):  # type: ignore[misc]  # Opacus is untyped.
    """A DP-SGD optimizer that takes a clipped sum in each `.grad`, and adds noise that no seed reaches.

    Opacus's own noise follows `torch.manual_seed`.
    """

    def add_noise(self) -> None:
        """Sets each parameter's gradient to its clipped sum plus fresh Gaussian noise."""
        deviation = self.noise_multiplier * self.max_grad_norm if self.noise_multiplier else 0.0
        sizes = [parameter.numel() for parameter in self.params]
        noise = torch.from_numpy(gaussian_noise(deviation, sum(sizes))).to(self.params[0].device)
        for parameter, part in zip(self.params, noise.split(sizes), strict=True):
            # Added in float64 and rounded afterwards, so that the low bits say nothing about the sum.
            parameter.grad = (parameter.summed_grad.double() + part.view_as(parameter)).to(parameter)
