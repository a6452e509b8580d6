"""From the sum of a binary model's paths to its logit. It only ever rises, so it leaves the ranking alone."""

import torch
from torch import Tensor, nn

from wardfed.study.model import Model


class Link(nn.Module):
    """Turns a binary model's score into its logit: it damps the highest scores, and then recalibrates."""

    recalibration: Tensor  # A slope and an intercept, from the evaluation.

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.damping, self.knee = model.damping, model.offset + 1
        self.register_buffer("recalibration", torch.tensor([1.0, 0.0]))

    def forward(self, scores: Tensor) -> Tensor:
        # The signs of one illness come together, so their plain sum overstates the highest risks.
        if self.damping:
            scores = scores - self.damping * nn.functional.softplus(scores - self.knee)
        return self.recalibration[0] * scores + self.recalibration[1]
