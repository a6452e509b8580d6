"""What ε and δ come to for one unit. Every bound is rounded up, so that none promises too much."""

import math

from wardfed.privacy.releases import PrivacyStatement

FALSE_ALARMS = 0.01


def likelihood_factor(privacy: PrivacyStatement) -> float:
    return math.ceil(100 * math.exp(privacy.epsilon)) / 100


def best_detection(privacy: PrivacyStatement) -> float:
    """The most power of any test for one unit's presence that errs at the rate `FALSE_ALARMS`."""
    factor, delta = math.exp(privacy.epsilon), privacy.delta
    power = min(factor * FALSE_ALARMS + delta, 1 - (1 - FALSE_ALARMS - delta) / factor)
    return math.ceil(1000 * power) / 1000
