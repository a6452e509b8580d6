"""The ways to take one gradient step that `dp-step` compares. Each returns its sums from before the noise."""

import copy
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from opacus import PrivacyEngine
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

from wardfed.learning.local import LocalData
from wardfed.securesum.quantizer import NoisyQuantizer

NOISE_MULTIPLIER = 1.0

Step = Callable[[], list[Tensor]]


@dataclass(frozen=True)
class Sides:
    """The sampling rate is 1, so that all sides draw the same batch and their sums can be compared."""

    local: LocalData
    clip_norm: float
    records: TensorDataset

    @property
    def pass_size(self) -> int:
        """How many patients wardfed puts through the network at once."""
        return len(next(self.local.batches.of(np.arange(len(self.records)))).rows)

    def wardfed(self) -> Step:
        bound, deviation = len(self.records) * self.clip_norm, NOISE_MULTIPLIER * self.clip_norm
        grid = NoisyQuantizer.for_roster(bound=bound, deviation=deviation, sites=2, colluders=1)

        def step() -> list[Tensor]:
            total = self.local.sampled_gradient_sum(1.0, self.clip_norm)
            grid.encode(total.cpu().numpy())
            return [total]

        return step

    def opacus(self, mode: str, pass_size: int | None) -> Step:
        """Without a `pass_size`, batches come from Opacus's data loader. With one, they are gathered in one call."""
        network, criterion = copy.deepcopy(self.local.network), nn.BCEWithLogitsLoss()
        network, optimizer, *ghost_criterion, loader = PrivacyEngine().make_private(
            module=network,
            optimizer=torch.optim.SGD(network.parameters(), lr=0),
            criterion=criterion,
            data_loader=DataLoader(self.records, batch_size=len(self.records)),
            noise_multiplier=NOISE_MULTIPLIER,
            max_grad_norm=self.clip_norm,
            grad_sample_mode=mode,
        )
        (loss_of,) = ghost_criterion or [criterion]
        loader.batch_sampler.steps = 10**9  # One long epoch, so that no step pays for starting one.
        loaded = iter(loader)

        def step() -> list[Tensor]:
            batches = self._gathered(pass_size) if pass_size else [next(loaded)]
            left = len(self.records)
            for summaries, tokens, labels in batches:
                left -= len(labels)
                optimizer.signal_skip_step(left > 0)  # As Opacus's BatchMemoryManager does.
                loss_of(network(summaries, tokens)[:, 0], labels).backward()
                optimizer.pre_step()  # Clipping and noise, without the update, which no side times.
                sums = [parameter.summed_grad for parameter in optimizer.params]
                optimizer.zero_grad(set_to_none=True)
            return sums

        return step

    def without_privacy(self, pass_size: int) -> Step:
        network = copy.deepcopy(self.local.network)
        loss_of = partial(nn.functional.binary_cross_entropy_with_logits, reduction="sum")

        def step() -> list[Tensor]:
            network.zero_grad()
            for summaries, tokens, labels in self._gathered(pass_size):
                loss_of(network(summaries, tokens)[:, 0], labels).backward()
            return [parameter.grad for parameter in network.parameters() if parameter.grad is not None]

        return step

    def _gathered(self, pass_size: int) -> Iterable[list[Tensor]]:
        for rows in torch.arange(len(self.records), device=self.records.tensors[0].device).split(pass_size):
            yield [part.index_select(0, rows) for part in self.records.tensors]
