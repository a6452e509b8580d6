"""What ε and δ come to for one unit. Every bound is rounded up, so that none promises too much."""

import math

from wardfed.privacy.releases import PrivacyStatement

FALSE_ALARMS = 0.01

CONTENTS = {
    "scales": "Histograms of each measurement, to scale the inputs",
    "statistics": "The mean of the inputs, to centre them",
    "correlations": "How each input goes with the outcome, to choose among them",
    "cliffs": "Histograms of each measurement by outcome, to find values beyond which most have it",
    "leaves": "Sums over each leaf of the boosted trees, from which its value comes",
    "count": "The size of the cohort, to weigh the sites",
    "gradient": "The steps by which the model learns",
    "evaluation": "Histograms of the model's scores, from which its figures come",
    "feasibility": "The size of the cohort, and how many in it have each outcome and variable",
}


def likelihood_factor(privacy: PrivacyStatement) -> float:
    return math.ceil(100 * math.exp(privacy.epsilon)) / 100


def best_detection(privacy: PrivacyStatement) -> float:
    """The most power of any test for one unit's presence that errs at the rate `FALSE_ALARMS`."""
    factor, delta = math.exp(privacy.epsilon), privacy.delta
    power = min(factor * FALSE_ALARMS + delta, 1 - (1 - FALSE_ALARMS - delta) / factor)
    return math.ceil(1000 * power) / 1000
