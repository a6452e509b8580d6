"""Hands a peer wardfed's plan, and checks afterwards that it computed what wardfed would have.

A peer's sites note the rows and the noise that they drew. wardfed's own clipping and update then repeat the run
from those draws, and must arrive at the weights that each of the peer's sites has.
"""

import json
import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from opacus.accountants import PRVAccountant

from benchmarks.peers.job import Job
from wardfed.errors import UserError
from wardfed.learning.fedsgd import GradientSum
from wardfed.learning.local import LocalData
from wardfed.learning.model_state import load_state
from wardfed.learning.plan import Plan
from wardfed.learning.private_sum import PrivateSum
from wardfed.learning.recipe import initial_state
from wardfed.learning.state import State, Vector
from wardfed.learning.statistics import MeanOfSummaries
from wardfed.models.inputs import Examples
from wardfed.privacy.clipping import clipped_gradient_sum
from wardfed.results.model import TrainedModel, as_model

MOST_WEIGHT_ERROR = 0.001  # Of the distance that training moved the weights.
_MOST_DEVIATIONS = 6
_MOST_EPSILON_ERROR = 0.02  # Opacus's accountant gives a bound that may be 0.01 too high.


@dataclass(frozen=True)
class Replay:
    model: TrainedModel  # With the peer's own weights.
    weight_error: float
    epsilon: float


def training_sums(plan: Plan) -> list[PrivateSum]:
    sums = [one for one in plan.sums if one.release.population == "train"]
    if [type(one) for one in sums] != [MeanOfSummaries, *[GradientSum] * plan.study.training.rounds]:
        raise UserError("The peers only do a private mean and `fedsgd` rounds. Leave out the keys that ask for more.")
    return sums


def write_job(folder: Path, plan: Plan, sites: Sequence[Examples], rounds: int | None = None) -> Job:
    """With `rounds`, the peer stops after that many of the study's."""
    folder.mkdir()
    job, releases = Job(folder), {one.release.name: one.release.model_dump() for one in training_sums(plan)}
    study, planned = plan.study.model_dump(mode="json"), plan.study.training.rounds
    job.settings_file.write_text(
        json.dumps(
            {"study": study, "rounds": min(rounds or planned, planned), "parameters": plan.parameters, **releases}
        )
    )
    for name, site in zip(job.sites, sites, strict=True):
        np.savez(job.features(name), summaries=site.summaries, tokens=site.tokens, labels=site.labels)
    return job


def replayed(job: Job, plan: Plan, sites: Sequence[Examples]) -> Replay:
    study, sums = plan.study, training_sums(plan)[: job.sums]
    local_data = [LocalData(study, site, torch.device("cpu")) for site in sites]
    state = start = initial_state(study)
    sampled, noises = 0, []
    for number, private_sum in enumerate(sums):
        draws = [dict(np.load(job.draws(name, number))) for name in job.sites]
        noise = np.sum([drawn["noise"] for drawn in draws], axis=0)
        noises.append(noise / private_sum.quantizer(len(sites)).share_deviation / math.sqrt(len(sites)))
        if number:
            batches = [drawn["rows"] for drawn in draws]
            vectors = list(map(partial(_gradient, private_sum, state), local_data, batches))
            sampled += sum(map(len, batches))
        else:
            vectors = [private_sum.contribute(state, local) for local in local_data]
        state = private_sum.advance(state, np.sum(vectors, axis=0) + noise)

    _check_noise("statistics", noises[0])
    _check_noise("gradients", np.concatenate(noises[1:]))
    rate, chances = study.training.sample_rate, (len(sums) - 1) * sum(map(len, sites))
    if abs(sampled - rate * chances) > _MOST_DEVIATIONS * math.sqrt(chances * rate * (1 - rate)):
        raise AssertionError(f"the peer sampled patients at a rate of {sampled / chances:.3f}, and not {rate}")

    models = [dict(np.load(job.model(name))) for name in job.sites]
    distance = np.linalg.norm(state["weights"] - start["weights"])
    error = float(np.max([np.linalg.norm(model["weights"] - state["weights"]) / distance for model in models]))
    if not error < MOST_WEIGHT_ERROR:
        raise AssertionError(f"the peer's weights differ from wardfed's by {error:.1e}")
    return Replay(as_model(plan.result_from(state.updated(**models[0]))), error, _epsilon(job, plan))


def _gradient(private_sum: PrivateSum, state: State, local: LocalData, rows: NDArray[np.intp]) -> Vector:
    network = load_state(state, local.network)
    passes = (partial(local.losses, batch) for batch in local.batches.of(rows))
    return np.sum([clipped_gradient_sum(network, one, private_sum.clip_norm).numpy() for one in passes], axis=0)  # type: ignore[no-any-return]


def _check_noise(release: str, relative: Vector) -> None:
    # wardfed adds a thousandth for rounding.
    if not abs(relative.std() - 1) < 0.001 + _MOST_DEVIATIONS / math.sqrt(2 * len(relative)):
        raise AssertionError(f"the peer's noise on the {release} is {relative.std():.3f} of wardfed's")


def _epsilon(job: Job, plan: Plan) -> float:
    """Of the whole study, by Opacus's accountant, from the releases that the peer was given."""
    assert plan.privacy is not None
    accountant = PRVAccountant()
    for name in ["statistics", *["gradient"] * plan.study.training.rounds]:
        release = job.settings[name]
        accountant.step(noise_multiplier=release["noise_multiplier"], sample_rate=release["sample_rate"])
    # It takes log(1 - rate) for the statistics' rate of 1, and frets about a bound that only sizes its grid.
    with warnings.catch_warnings(action="ignore"):
        epsilon = float(accountant.get_epsilon(plan.privacy.delta))
    if not abs(epsilon - plan.privacy.epsilon) < _MOST_EPSILON_ERROR:
        raise AssertionError(f"the peer's ε is {epsilon:.3f}, and wardfed's is {plan.privacy.epsilon}")
    return epsilon
