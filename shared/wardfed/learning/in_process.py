"""A whole study in one process: the sites' own algorithms, noise and quantizer, added without encryption."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from wardfed.evaluation.holdout import split
from wardfed.evaluation.secret import new_holdout_secret
from wardfed.learning.device import choose_device
from wardfed.learning.local import LocalData
from wardfed.learning.plan import Plan
from wardfed.learning.private_sum import PrivateSum
from wardfed.learning.recipe import initial_state
from wardfed.learning.state import Vector
from wardfed.models.inputs import Examples
from wardfed.results.model import TrainedModel, as_model
from wardfed.results.result import Result


def run_in_process(
    plan: Plan,
    sites: Sequence[Examples],
    on_progress: Callable[[int], object] = lambda done: None,
    holdout_secret: bytes | None = None,
    outside: Sequence[Mapping[str, str]] = (),
) -> Result:
    """Runs the plan's sums over one set of examples for each site, and returns the result.

    `on_progress` is given the number of sums done. `holdout_secret` decides who is held out, and is new by default.
    `outside` has each site's `Tally.left_out`.
    """
    if len(sites) != len(plan.study.members):
        raise ValueError("the plan was made for another number of sites")
    study, device, secret = plan.study, choose_device("auto"), holdout_secret or new_holdout_secret()
    populations = (split(examples, study, secret) for examples in sites)
    local_data = [
        plan.prepare(LocalData(study, training, device, held_out, others))
        for (training, held_out), others in zip(populations, outside or [{}] * len(sites), strict=True)
    ]
    state = initial_state(study)
    for done, private_sum in enumerate(plan.sums, start=1):
        vectors = [private_sum.contribute(state, local) for local in local_data]
        for local in local_data:
            private_sum.charged(local)
        total = noised_total(private_sum, vectors) if plan.privacy else np.sum(vectors, axis=0)
        state = private_sum.advance(state, total)
        on_progress(done)
    return plan.result_from(state)


def train_in_process(plan: Plan, sites: Sequence[Examples], holdout_secret: bytes | None = None) -> TrainedModel:
    """Runs a study that trains, and returns its model."""
    return as_model(run_in_process(plan, sites, holdout_secret=holdout_secret))


def noised_total(private_sum: PrivateSum, vectors: Sequence[Vector]) -> Vector:
    """Returns what secure aggregation would open: the sum of the sites' vectors, each noised and quantized."""
    quantizer = private_sum.quantizer(len(vectors))
    return quantizer.decode(np.sum([quantizer.encode(vector) for vector in vectors], axis=0, dtype=np.int32))
