"""A model's score blended with a linear one, as a model of the same study.

The blend is made before a binary model's link, where it only changes weights. So whatever reads a model reads a blend.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from wardfed.models.network import Network

_MOST_VOTE = 0.5  # Trees with the whole vote would silence the linear path.


class Line(NamedTuple):
    """A linear score of a network's prepared inputs."""

    weights: Tensor  # outputs × inputs
    biases: Tensor

    def scaled(self, factor: float) -> "Line":
        """Returns the line whose scores are `factor` times these."""
        return Line(factor * self.weights, factor * self.biases)


@torch.no_grad()
def blend_into(network: Network, share: float, line: Line) -> None:
    """Changes the network's score to `share` times what it was, plus the line's."""
    vote = float(network.forest.vote) if network.forest else 0.0
    new_vote = min(vote, _MOST_VOTE)
    if network.forest and vote:
        network.forest.leaves.mul_(share * vote / new_vote)
        network.forest.vote.fill_(new_vote)
    kept = share * (1 - vote) / (1 - new_vote)
    network.wide.weight.mul_(kept).add_(line.weights / (1 - new_vote))
    # The offset is the study's, and cannot be scaled with the rest.
    network.wide.bias.mul_(kept).add_((line.biases - (1 - share) * network.logit_offset) / (1 - new_vote))
    if network.head:
        network.head.weight.mul_(kept)
