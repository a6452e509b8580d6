"""Networks as researchers write them, sound and unsound. The tests install this file as a package."""

import numpy as np
import torch
from torch import nn


class Plain(nn.Module):
    """The others change one of its parts."""

    def __init__(self, summaries, tokens, token_width, hourly, width=4):
        super().__init__()
        self.width, self.hourly, self.tokens = width, hourly, tokens
        self.first, self.beside = nn.Linear(token_width, width), nn.Linear(summaries, width)
        self.middle = self.layer(width)

    def layer(self, width):
        return nn.Sequential(nn.Linear(width, width), nn.ReLU(inplace=True), nn.Dropout(0.2))

    def encoded(self, steps):
        return self.middle(steps)

    def forward(self, summaries, tokens):
        steps = self.encoded(self.first(tokens))
        return (steps if self.hourly else steps.mean(1)) + self.beside(summaries)


class Positions(nn.Module):
    def __init__(self, tokens, width):
        super().__init__()
        self.table = nn.Parameter(torch.randn(tokens, width) / 10)

    def forward(self, steps):
        return steps + self.table


class Convolutional(Plain):
    """Only Opacus can clip it. It has every usual way to start, and parts that are not trained."""

    def layer(self, width):
        self.positions, self.norm = Positions(self.tokens, width), nn.LayerNorm(width)
        self.frozen = nn.Linear(width, width).requires_grad_(False)
        self.register_buffer("projection", torch.randn(width, width))
        convolution = nn.Conv1d(width, width, 3, padding=1)
        nn.init.orthogonal_(convolution.weight)
        nn.init.trunc_normal_(self.first.weight, std=0.1)
        nn.init.constant_(convolution.bias, 0.75)
        return convolution

    def encoded(self, steps):
        return self.norm(self.frozen(self.middle(self.positions(steps).mT).mT) @ self.projection)


class OpacusGru(Plain):
    def layer(self, width):
        from opacus.layers import DPGRU

        return DPGRU(width, width, batch_first=True)

    def encoded(self, steps):
        return self.middle(steps)[0]


class StockGru(OpacusGru):
    def layer(self, width):
        return nn.GRU(width, width, batch_first=True)


class BatchNorm(Plain):
    def layer(self, width):
        return nn.BatchNorm1d(self.tokens)


class Centring(Plain):
    def encoded(self, steps):
        return self.middle(steps - 1e-3 * steps.mean(0))


class CentringWhenScoring(Plain):
    def encoded(self, steps):
        return self.middle(steps if self.training else steps - steps.mean(0))


class MixingGradients(Plain):
    def encoded(self, steps):
        mean = steps.mean(0)
        return self.middle(steps + (mean - mean.detach()))


class Remembering(Plain):
    def layer(self, width):
        self.register_buffer("seen", torch.zeros(width))
        return nn.Linear(width, width)

    def encoded(self, steps):
        self.seen += steps.detach().mean((0, 1))
        return self.middle(steps)


class TimeFirst(Plain):
    def encoded(self, steps):
        return self.middle(steps.transpose(0, 1).repeat(7, 1, 1))[: steps.shape[1]].transpose(0, 1)


class ReusingWeights(Plain):
    def encoded(self, steps):
        return self.middle(steps) @ self.middle[0].weight


class LookingAhead(Plain):
    def encoded(self, steps):
        return self.middle(steps + steps.mean(1, keepdim=True))


class Unseeded(Plain):
    def layer(self, width):
        self.register_buffer("shift", torch.tensor(np.random.default_rng().random()))
        return nn.Linear(width, width)


class Branching(Plain):
    """Sound, but what it does depends on a value."""

    def encoded(self, steps):
        return self.middle(steps) if self.first.bias.sum() < 100 else steps


class FillingGaps(Plain):
    def forward(self, summaries, tokens):
        return super().forward(summaries, torch.where(tokens == 0, tokens.mean(0), tokens))


class Caching(Plain):
    centre = None

    def encoded(self, steps):
        self.centre = steps.detach().mean((0, 1)) if self.centre is None else self.centre
        return self.middle(steps - self.centre)


class Trimming(Plain):
    def forward(self, summaries, tokens):
        return super().forward(summaries, tokens[:, : int(tokens.any(2).any(0).sum())])


class GuardingAll(Plain):
    def encoded(self, steps):
        return self.middle(steps.nan_to_num() * steps.isfinite().all())


class Squeezing(Plain):
    def forward(self, summaries, tokens):
        return super().forward(summaries, tokens).squeeze()


class Unused(Plain):
    def encoded(self, steps):
        return steps


class Table(nn.Sequential):
    def __init__(self, summaries, **_):
        super().__init__(nn.Linear(summaries, 4), nn.Dropout(0.1), nn.GELU())
        self.width = 4

    def forward(self, summaries, tokens):
        return super().forward(summaries)


class Misshapen(Plain):
    def forward(self, summaries, tokens):
        return super().forward(summaries, tokens)[:, :1]
