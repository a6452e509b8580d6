"""One site's patients, and the clipped gradients that algorithms ask of them."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from wardfed.learning.model_state import load_state
from wardfed.learning.passes import Passes
from wardfed.learning.state import State, Vector
from wardfed.models.batches import Batch, Batches
from wardfed.models.inputs import Examples
from wardfed.models.network import Network
from wardfed.privacy.clipping import clipped_gradient_sum
from wardfed.privacy.randomness import poisson_sample
from wardfed.privacy.releases import Population
from wardfed.privacy.workload import Workload
from wardfed.study.schema import Study

_Cache = TypeVar("_Cache")


class LocalData:
    """One site's patients, network and caches. It lasts for one run, or until the site restarts."""

    def __init__(
        self,
        study: Study,
        examples: Examples,
        device: torch.device,
        held_out: Examples | None = None,
        outside: Mapping[str, str] | None = None,
    ) -> None:
        """Only the evaluation may read `held_out`, and it may read nothing else.

        `outside` has, by id, why each other patient in the records is not in the cohort, if the study counts those.
        """
        self._outside = outside or {}
        self.frozen = examples.labelled()  # With those who have been left out since.
        self.is_present = np.ones(len(self.frozen), np.bool_)
        self._held_out = examples.take(np.zeros(0, np.intp)) if held_out is None else held_out.labelled()
        self._left_out: set[str] = set()
        self.batches = Batches(study, self.frozen, device)
        self.workloads: dict[Population, Workload] = {}  # Set by `Plan.prepare`, from charged releases.
        self.draws: dict[str, Vector] = {}  # What `PrivateSum.prepare` noised for the whole run. A site stores them.
        self._caches: dict[type, Any] = {}
        self.study, self._device = study, device

    def cache(self, kind: type[_Cache]) -> _Cache:
        """Returns the one object of this class in which an algorithm keeps something between its sums."""
        if kind not in self._caches:
            self._caches[kind] = kind()
        cache: _Cache = self._caches[kind]
        return cache

    @cached_property
    def network(self) -> Network:
        """The site's working network, on its device. An algorithm loads the shared state into it before use."""
        return Network(self.study).to(self._device)

    @property
    def examples(self) -> Examples:
        """The training patients, without their tokens. It is always a copy, so that its time hides any opt-out."""
        return replace(self.frozen, tokens=self.frozen.tokens[..., :0]).take(self.is_present)

    @property
    def held_out(self) -> Examples:
        """The patients who are kept for the evaluation, less any who have been left out."""
        return self._held_out.take(self._rows_present(self._held_out))

    @property
    def reasons_outside(self) -> list[str]:
        """The reason of each patient who is outside the cohort, less any who have opted out since."""
        return [reason for patient, reason in self._outside.items() if patient not in self._left_out]

    def leave_out(self, patient_ids: set[str]) -> None:
        """Leaves these patients out of all later sums. It moves no features, so that it takes next to no time."""
        self._left_out |= patient_ids
        self.is_present = self._rows_present(self.frozen)

    def _rows_present(self, examples: Examples) -> NDArray[np.bool_]:
        is_left_out = np.fromiter(map(self._left_out.__contains__, examples.patient_ids[examples.starts()]), np.bool_)
        return np.repeat(~is_left_out, examples.sizes())

    def population(self, name: Population) -> Examples:
        """Returns the training patients for "train", and the held-out ones for "holdout"."""
        return self.examples if name == "train" else self.held_out

    def sizes(self, name: Population) -> NDArray[np.intp]:
        """Returns the work that each patient of a population makes, in examples. One outside the cohort counts as 1."""
        outside = np.ones(len(self.reasons_outside) if name == "train" else 0, np.intp)
        return np.concatenate([self.population(name).sizes(), outside])

    def sampled_gradient_sum(self, sample_rate: float, clip_norm: float) -> Tensor:
        """Returns the float64 sum of clipped gradients over a fresh Poisson sample of patients.

        Each patient is sampled and clipped with all their examples.
        """
        patients = poisson_sample(self.batches.patients, sample_rate)
        patients = patients[self.is_present[self.batches.starts[patients]]]
        size = sum(parameter.numel() for parameter in self.network.parameters())
        total = torch.zeros(size, dtype=torch.float64, device=self._device)
        for batch in Passes(self.batches, self.workloads.get("train")).of(patients, sample_rate):
            total += self._clipped_sum(clip_norm, batch)
        return total

    @cached_property
    def gradient_seconds(self) -> float:
        """The time that one `sampled_gradient_sum` takes on this device, when nothing else is running."""
        training, passes = self.study.training, Passes(self.batches, self.workloads["train"])
        return passes.rehearsed_seconds(training.sample_rate, partial(self._clipped_sum, training.clip_norm or 1.0))

    def _clipped_sum(self, clip_norm: float, batch: Batch) -> Tensor:
        return clipped_gradient_sum(self.network, partial(self.losses, batch, evened=True), clip_norm)

    def losses(self, batch: Batch, *, with_trees: bool = False, evened: bool = False) -> Tensor:
        """Returns one loss for each patient in the batch.

        By default the trees are left out: the network learns on its own, so that its vote is a second opinion.
        """
        outputs = self.network(batch.summaries, batch.tokens, with_trees=with_trees, evened=evened)
        task, baseline = self.study.task, self.network.baseline
        return task.patient_losses(
            outputs, batch.labels if baseline is None else task.on_baseline(batch.labels, baseline)
        )

    def inputs(self, state: State) -> Tensor:
        """Returns the training patients' summaries as the state's model sees them, on the CPU."""
        return load_state(state, Network(self.study)).inputs(torch.from_numpy(self.examples.summaries))
