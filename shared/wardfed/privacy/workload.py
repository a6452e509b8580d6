"""A noised upper bound on a site's patients. Its reply times follow from that bound, and not from the patients."""

import functools
from bisect import bisect_left
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtrc

from wardfed.privacy.randomness import LARGEST_NORMAL, gaussian_noise

WORKLOAD = "workload"  # The name of its release.

# The chance that a sample outgrows its capacity. Over the longest run it stays under a thousandth of the least δ.
_OVERFLOW = 2.0**-64
_SECONDS_PER_VALUE = 40e-9  # Several times what array work takes on a usual CPU.
ROW_VALUES = 16  # A row's own bookkeeping takes about as long as this many values.


@dataclass(frozen=True)
class Workload:
    """A bound on a site's work: at most `patients[i]` patients have a padded length of 2^i examples."""

    patients: tuple[int, ...]

    @classmethod
    def exact(cls, sizes: NDArray[np.intp], most_examples: int = 1) -> "Workload":
        """Returns the true workload, from each patient's number of examples. It hides nothing."""
        lengths = (most_examples - 1).bit_length() + 1
        return cls(tuple(np.bincount(length_exponents(sizes), minlength=lengths).tolist()))

    @classmethod
    def noised(cls, sizes: NDArray[np.intp], most_examples: int, deviation: float) -> "Workload":
        """Returns a private upper bound on the workload, with noise of this standard deviation.

        It is a Gaussian mechanism, in which a patient adds 1 to one count. The margin exceeds any noise.
        """
        counts = np.array(cls.exact(sizes, most_examples).patients)
        bounds = np.ceil(counts + gaussian_noise(deviation, len(counts)) + LARGEST_NORMAL * deviation)
        return cls(tuple(map(int, bounds)))

    @property
    def rows(self) -> int:
        """The most rows that the patients take, with their padding."""
        return sum(count << exponent for exponent, count in enumerate(self.patients))

    def capacities(self, sample_rate: float) -> list[int]:
        """Returns, for each length, how many patients a Poisson sample can be trusted to stay within."""
        return [_capacity(count, sample_rate) for count in self.patients]


def seconds_for(values: int) -> float:
    """Returns the time allowed for work that goes through so many values a few times."""
    return _SECONDS_PER_VALUE * values


def length_exponents(sizes: NDArray[np.intp]) -> NDArray[np.intp]:
    """Returns the exponent of the power of two to which each patient's examples are padded.

    Each further length would need a margin of its own.
    """
    return np.frexp(sizes - 1)[1].astype(np.intp)


@functools.lru_cache(256)
def _capacity(patients: int, sample_rate: float) -> int:
    return bisect_left(range(patients), True, key=lambda most: bdtrc(most, patients, sample_rate) <= _OVERFLOW)
