"""The limits in `site.toml` that a study alone can exceed. A coordinator can check them before proposing it."""

from typing import NamedTuple

from wardfed.errors import Code
from wardfed.models.inputs import values_per_example, values_per_patient
from wardfed.study.schema import Study
from wardfed_client.config import DataSet, Policy


class Excess(NamedTuple):
    """One limit that a study exceeds."""

    code: Code
    key: str  # In `site.toml`.
    allowed: object
    needed: object


def beyond_policy(study: Study, parameters: int, policy: Policy) -> list[Excess]:
    """Returns the limits of `[policy]` that the study exceeds, in the order in which a site refuses for them."""
    unit, found = study.privacy.unit, []
    if unit not in policy.units:
        found.append(Excess(Code.UNIT_NOT_ALLOWED, "policy.units", ", ".join(policy.units), unit))
    needs = [
        (Code.TOO_FEW_COLLUDERS, "least_colluders", study.privacy.colluders),
        (Code.TOO_FEW_SITES, "least_sites", study.least_roster),
        (Code.MODEL_TOO_LARGE, "most_parameters", parameters),
        # Running out of memory would tell of the cohort's size.
        (Code.TOO_MANY_FEATURES, "most_values_per_patient", values_per_patient(study)),
        (Code.TOO_MANY_FEATURES, "most_values_per_example", values_per_example(study)),
    ]
    for code, key, needed in needs:
        allowed = getattr(policy, key)
        if needed < allowed if key.startswith("least") else needed > allowed:
            found.append(Excess(code, f"policy.{key}", allowed, needed))
    return found


def beyond_run_limits(epsilon: float, delta: float, limits: DataSet) -> list[Excess]:
    """Returns the data set's limits for one run that this cost exceeds."""
    costs = ("epsilon_per_run", limits.epsilon_per_run, epsilon), ("delta_per_run", limits.delta_per_run, delta)
    return [
        Excess(Code.OVER_RUN_LIMIT, f"data_sets.NAME.{key}", most, cost) for key, most, cost in costs if cost > most
    ]


def beyond_defaults(study: Study, parameters: int, epsilon: float, delta: float) -> list[Excess]:
    """Returns all that a site with the default `site.toml` would refuse the study for."""
    found = beyond_policy(study, parameters, Policy()) + beyond_run_limits(epsilon, delta, DataSet(path="", format=""))
    if pin := study.pin:
        found.append(Excess(Code.NETWORK_NOT_ALLOWED, "policy.networks", "none", pin.name))
    return found
