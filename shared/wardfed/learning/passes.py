"""Passes through a network whose number and shape follow from the workload alone.

So a round is the same work, whoever is in it. And each patient takes a slot at random: kernels round differently from
slot to slot, and chosen weights can magnify that last bit, but a patient more only fills a slot that was blank. The
others are placed as they would have been without them, and so give the same bits, on any device.
"""

import time
from collections.abc import Callable, Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from wardfed.models.batches import BLANK, Batch, Batches
from wardfed.privacy.randomness import fresh_permutation
from wardfed.privacy.workload import Workload, length_exponents

_TILE = 64  # Kernels are fastest on whole tiles, and on the usual CPUs then round all slots alike.
_REHEARSALS = 3


class Passes:
    """Places sampled patients at random in padded batches, whose number and shape do not reveal the sample."""

    def __init__(self, batches: Batches, workload: Workload | None) -> None:
        """Without a workload, as in training without privacy, passes are made for the patients at hand."""
        self._batches, self._workload = batches, workload
        self._exponents = length_exponents(batches.sizes)

    def of(self, patients: NDArray[np.intp], sample_rate: float) -> Iterator[Batch]:
        """Yields the batches that hold `patients`, who must be a Poisson sample at that rate."""
        capacities = dict(enumerate(self._workload.capacities(sample_rate) if self._workload else []))
        exponents = self._exponents[patients]
        for exponent in sorted({*capacities, *np.unique(exponents).tolist()}):
            alike, length = patients[exponents == exponent], 1 << exponent
            slots = np.full(self._shape(max(capacities.get(exponent, 0), len(alike)), length), BLANK)
            slots.flat[fresh_permutation(slots.size)[: len(alike)]] = alike
            yield from (self._batches.gathered(one_pass, length) for one_pass in slots)

    def rehearsed_seconds(self, sample_rate: float, step: Callable[[Batch], Tensor]) -> float:
        """Returns the time that `step` takes over all passes of a round, as measured on blank ones."""
        assert self._workload is not None
        total = 0.0
        for exponent, capacity in enumerate(self._workload.capacities(sample_rate)):
            passes, width = self._shape(capacity, 1 << exponent)
            total += passes * min(self._seconds(step, width, 1 << exponent) for _ in range(_REHEARSALS))
        return total

    def _seconds(self, step: Callable[[Batch], Tensor], width: int, length: int) -> float:
        # A thread's CPU time is the same on a busy machine, but misses a GPU's kernels and its backward thread.
        clock = time.thread_time if self._batches.device.type == "cpu" else time.perf_counter
        began = clock()
        step(self._batches.gathered(np.full(width, BLANK), length)).to(torch.device("cpu"))
        return clock() - began

    def _shape(self, patients: int, length: int) -> tuple[int, int]:
        """Returns the number of passes and of slots in each, with as few blanks as whole tiles allow."""
        most = self._batches.most_patients(length)
        tile = min(_TILE, 1 << (most.bit_length() - 1))
        tiles = max(1, -(-patients // tile))
        passes = -(-tiles // (most // tile))
        return passes, tile * -(-tiles // passes)
