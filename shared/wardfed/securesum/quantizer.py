"""Turns a site's vector into noised integers, on a grid that leaves room for the total over all sites."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from wardfed.errors import UserError
from wardfed.privacy.randomness import LARGEST_NORMAL, gaussian_noise

# With this much noise, rounding costs no measurable privacy and the Gaussian accountant applies.
LEAST_STEPS_PER_SHARE = 4


@dataclass(frozen=True)
class NoisyQuantizer:
    """Clamps values to ±`bound`, adds one site's share of the Gaussian noise, and rounds to multiples of `step`."""

    bound: float
    share_deviation: float
    step: float

    @classmethod
    def for_roster(cls, *, bound: float, deviation: float, sites: int, colluders: int) -> "NoisyQuantizer":
        """Returns the quantizer for a sum over so many sites, sized from public numbers alone.

        The noise shares of any `sites - colluders` of them add up to the standard deviation `deviation`.
        """
        if sites <= colluders:
            raise UserError(f"{sites} sites cannot hide anything from {colluders} colluders. Add sites.")
        share = deviation / math.sqrt(sites - colluders)
        reach = sites * (bound + LARGEST_NORMAL * share)
        step = _power_of_two_above(reach / (2**31 - sites))
        if 0 < share < LEAST_STEPS_PER_SHARE * step:
            # Not all sites can be that large at once. A total that wraps has cost no privacy, since it is noised.
            step = _power_of_two_above(share / LEAST_STEPS_PER_SHARE) / 2
            bound = min(bound, (2**31 - 1) * step - LARGEST_NORMAL * share)
        return cls(bound, share, step)

    def encode(self, vector: NDArray[np.float64]) -> NDArray[np.int32]:
        """Clamps, adds a fresh noise share, and rounds. A clamp after the noise would break the promise."""
        noised = np.clip(vector, -self.bound, self.bound)
        noised[np.isnan(noised)] = 0
        if self.share_deviation:
            noised += gaussian_noise(self.share_deviation, len(noised))
        noised /= self.step
        return np.rint(noised, out=noised).astype(np.int32)

    def decode(self, total: NDArray[np.int32]) -> NDArray[np.float64]:
        """Returns a sum of encoded vectors in the vectors' own units."""
        return np.multiply(total, self.step, dtype=np.float64)


def _power_of_two_above(value: float) -> float:
    return math.ldexp(1.0, math.frexp(value)[1])
