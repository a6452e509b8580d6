"""What ε and δ come to for one unit. Every bound is rounded up, so that none promises too much."""

import math

from wardfed.privacy.releases import PrivacyStatement

FALSE_ALARMS = 0.01


def likelihood_factor(privacy: PrivacyStatement) -> float:
    """Returns exp(ε): the most by which one unit's records can make any result more likely, but for δ."""
    return math.ceil(100 * math.exp(privacy.epsilon)) / 100


def best_detection(privacy: PrivacyStatement) -> float:
    """Returns the highest power of any membership test whose false-positive rate is `FALSE_ALARMS`."""
    factor, delta = math.exp(privacy.epsilon), privacy.delta
    power = min(factor * FALSE_ALARMS + delta, 1 - (1 - FALSE_ALARMS - delta) / factor)
    return math.ceil(1000 * power) / 1000
