"""Trees that ask the same question at every node of a level, so that a leaf's number is its answers, as bits."""

import torch
from torch import Tensor, nn

from wardfed.study.schema import Study


class Forest(nn.Module):
    """An ensemble of oblivious decision trees, which maps a network's prepared inputs to one logit."""

    columns: Tensor  # trees × levels, like `thresholds`
    thresholds: Tensor
    leaves: Tensor  # trees × leaves
    vote: Tensor  # Its part of the model's score. Zero until a tree has been grown.

    def __init__(self, study: Study) -> None:
        super().__init__()
        assert study.trees is not None
        trees, self.logit_offset = study.trees, study.model.offset
        self.register_buffer("columns", torch.zeros(trees.count, trees.levels, dtype=torch.int64))
        self.register_buffer("thresholds", torch.zeros(trees.count, trees.levels))
        self.register_buffer("leaves", torch.zeros(trees.count, trees.leaves))
        self.register_buffer("vote", torch.zeros(()))

    def forward(self, inputs: Tensor) -> Tensor:
        count, leaves = self.leaves.shape
        places = self.leaves_reached(inputs) + leaves * torch.arange(count, device=inputs.device)
        return self.leaves.flatten()[places].sum(-1, keepdim=True) + self.logit_offset

    def leaves_reached(self, inputs: Tensor, trees: slice = slice(None)) -> Tensor:
        """Returns the leaf that each row of inputs reaches in each of `trees`, with the trees on the last axis."""
        levels = enumerate(zip(self.columns[trees].unbind(1), self.thresholds[trees].unbind(1), strict=True))
        first, *rest = ((inputs.index_select(-1, columns) > cuts) * 2**level for level, (columns, cuts) in levels)
        reached: Tensor = sum(rest, first)
        return reached
