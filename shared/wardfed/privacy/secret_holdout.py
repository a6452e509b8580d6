"""The ε of a run in which a secret coin puts each patient into training or into the holdout.

The run's likelihood ratio is then (1 − q) T + q H, where T and H are those of the two populations' releases and q is
the share held out. docs/secret-holdout.md shows why T and H may be taken as independent.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.special import ndtr

Floats = NDArray[np.float64]

_REACH, _CELLS = 10.0, 2000  # Of the held-out releases' noise, in standard deviations.
_TOLERANCE = 1e-7


class PrivacyProfile(NamedTuple):
    """Upper bounds on a mechanism's δ, for adding and for removing a patient, at rising values of ε from 0."""

    epsilons: Floats
    deltas: Floats

    def hockey_stick(self, factors: Floats) -> Floats:
        """Returns upper bounds on E[(T − factor)₊], for the likelihood ratio T of either direction.

        That is convex and falling in the factor, so chords lie above it. Below 1, it follows from the other direction.
        """
        known, small = np.exp(self.epsilons), factors.clip(1e-300, 1)
        below_one = 1 - factors + small * np.interp(1 / small, known, self.deltas)
        return np.where(factors >= 1, np.interp(factors, known, self.deltas), below_one)


def mixed_epsilon(
    training: PrivacyProfile, shift: float, share: float, delta: float, ends: tuple[float, float]
) -> float:
    """Returns the least ε between the `ends` that holds for the run. The upper end must be known to hold.

    The held-out releases together are one Gaussian mechanism, in which a patient is `shift` standard deviations.
    """

    def excess(epsilon: float) -> float:
        return _mixed_delta(training, shift, share, math.exp(epsilon)) - delta

    least, most = ends
    if excess(least) <= 0:
        return least
    return most if excess(most) > 0 else min(most, brentq(excess, least, most, xtol=_TOLERANCE) + 2 * _TOLERANCE)


def _mixed_delta(training: PrivacyProfile, shift: float, share: float, factor: float) -> float:
    """Sums over cells of the held-out noise, each taken at its worse edge. So it is an upper bound."""
    edges, trained = np.linspace(-_REACH, _REACH + shift, _CELLS + 1), 1 - share
    weighted = share * np.exp(shift * edges - shift**2 / 2)  # q H, without the patient.
    chances = np.where(edges[1:] <= 0, np.diff(ndtr(edges)), -np.diff(ndtr(-edges)))
    beyond = 2 * float(ndtr(-_REACH))  # All that the cells leave out, with the patient or without.
    # E[(L − factor)₊], which rises with H.
    added = trained * training.hockey_stick((factor - weighted[1:]) / trained)
    # E[(1 − factor L)₊], which falls with H.
    left = (1 - factor * weighted[:-1]).clip(1e-100)
    removed = left * training.hockey_stick(factor * trained / left)
    return max(float(chances @ added), float(chances @ removed)) + beyond
