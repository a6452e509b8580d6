"""The round numbers at which a distribution is counted. They follow from a range alone."""

import math

import numpy as np

from wardfed.metrics.histograms import Floats

_FINEST_STEP = 1e-12  # As a share of the values' size. Floats cannot tell much finer steps apart.


def round_numbers(low: float, high: float, most: int, decades: int) -> Floats:
    """Returns at most so many rising numbers: the two ends, and round ones between them.

    They are the multiples of a round step and, since skewed values crowd near zero, all numbers of two significant
    digits in the range's highest `decades`. Every site finds the same ones, to the last bit.
    """
    size = max(abs(low), abs(high))
    top = int(f"{size:e}".partition("e")[2])
    small = np.array([float(f"{digits}e{top - 1 - down}") for down in range(decades + 1) for digits in range(10, 100)])
    small = np.concatenate([-small, small])
    small = small[(small > low) & (small < high)]
    least = max(high / most - low / most, _FINEST_STEP * size, 1e-300)
    power = int(f"{least:e}".partition("e")[2])
    while True:
        for digit in (1, 2, 5):
            if (step := float(f"{digit}e{power}")) < least:
                continue
            counts = range(math.ceil(low / step), math.floor(high / step) + 1)
            even = np.array([float(f"{count * digit}e{power}") for count in counts])
            found: Floats = np.unique(np.concatenate([[low, high], small, even.clip(low, high)])) + 0.0
            if len(found) <= most or len(counts) <= 1:
                return found[:most]
        power += 1
