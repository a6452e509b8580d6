"""A site's work in either peer: `fedsgd` with Opacus's clipping, sampling and noise.

The network and the update from a total are wardfed's own, so that no side has a different model.
"""

import math
import warnings
from functools import cached_property

import numpy as np
import torch
from opacus import GradSampleModule
from opacus.optimizers import DPOptimizer
from opacus.utils.uniform_sampler import UniformWithReplacementSampler

from benchmarks.peers.job import Job
from wardfed.learning.fedsgd import GradientSum
from wardfed.learning.local import LocalData
from wardfed.learning.model_state import load_state
from wardfed.learning.private_sum import PrivateSum
from wardfed.learning.recipe import initial_state
from wardfed.learning.state import State, Vector
from wardfed.learning.statistics import MeanOfSummaries, mean_norm
from wardfed.models.inputs import Examples, summary_width
from wardfed.privacy.releases import Release
from wardfed.study.schema import Study

# Opacus's hooks warn that the first layer's input needs no gradient.
warnings.filterwarnings("ignore", "Full backward hook is firing")


class Site:
    def __init__(self, job: Job, name: str) -> None:
        self._job, self._name = job, name
        self._study = study = Study.checked(job.settings["study"], "The job")
        with np.load(job.features(name)) as arrays:
            patients = np.arange(len(arrays["labels"]))
            self._local = LocalData(study, Examples(patients.astype(object), patients, **arrays), torch.device("cpu"))
        statistics, gradient = (Release(**job.settings[release]) for release in ("statistics", "gradient"))
        parameters, training = job.settings["parameters"], study.training
        self._sums: list[PrivateSum] = [
            MeanOfSummaries(study, statistics, summary_width(study) + 1, mean_norm(study)),
            *(
                GradientSum(study, gradient, parameters, training.clip_norm or 1.0, training.rate_in(done))
                for done in range(job.sums - 1)
            ),
        ]

    def step(self, number: int, before: tuple[State, Vector] | None) -> tuple[State, Vector]:
        """From the state and the total of the sum before, to the new state and the vector to encrypt."""
        state = self._sums[number - 1].advance(*before) if before else initial_state(self._study)
        if number == len(self._sums):
            draft = self._job.folder / f"{self._name}.draft.npz"
            np.savez(draft, weights=state["weights"], centre=state["centre"])
            draft.replace(self._job.model(self._name))
            return state, np.zeros(1)
        private_sum = self._sums[number]
        if number:
            rows, plain, noised = self._gradient(state)
        else:
            rows, plain = list(range(len(self._local.frozen))), private_sum.contribute(state, self._local)
            noised = np.random.default_rng().normal(plain, self._share(private_sum) * private_sum.clip_norm)
        np.savez(self._job.draws(self._name, number), rows=np.array(rows, np.intp), noise=noised - plain)
        return state, noised

    def _share(self, private_sum: PrivateSum) -> float:
        """This site's part of the noise multiplier."""
        return private_sum.release.noise_multiplier / math.sqrt(len(self._job.sites) - self._study.privacy.colluders)

    @cached_property
    def _optimizer(self) -> DPOptimizer:
        hooked = GradSampleModule(self._local.network, loss_reduction="sum")
        return DPOptimizer(
            torch.optim.SGD(hooked.parameters(), lr=0),
            noise_multiplier=self._share(self._sums[-1]),
            max_grad_norm=self._sums[-1].clip_norm,
            expected_batch_size=None,
            loss_reduction="sum",
        )

    def _gradient(self, state: State) -> tuple[list[int], Vector, Vector]:
        """The batch is gathered in one step, which is far quicker than Opacus's data loader."""
        optimizer, examples, network = self._optimizer, self._local.frozen, load_state(state, self._local.network)
        (rows,) = UniformWithReplacementSampler(
            num_samples=len(examples), sample_rate=self._sums[-1].release.sample_rate, steps=1
        )
        summaries, tokens, labels = (
            torch.from_numpy(part[rows]) for part in (examples.summaries, examples.tokens, examples.labels)
        )
        optimizer.zero_grad()
        logits = network(summaries, tokens)[:, 0]
        torch.nn.functional.binary_cross_entropy_with_logits(logits, labels, reduction="sum").backward()
        optimizer.pre_step()
        plain, noised = (
            torch.cat([getattr(parameter, name).flatten() for parameter in optimizer.params]).double().numpy()
            for name in ("summed_grad", "grad")
        )
        return rows, plain, noised
