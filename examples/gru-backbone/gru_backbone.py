"""A gated recurrent unit (GRU) over a patient's series, as a network for wardfed.

It is plain PyTorch. Its only weights are in `nn.Linear` layers, so it is clipped on the fast path.
"""

import torch
from torch import Tensor, nn


class Gru(nn.Module):
    """wardfed passes the first four arguments. Any others come from the study's `[model.settings]`."""

    def __init__(self, summaries: int, tokens: int, token_width: int, hourly: bool, width: int = 8) -> None:
        super().__init__()
        if not token_width:
            raise ValueError("a GRU reads series, and the study has none")
        self.width = width  # How many features it gives for each example.
        self.hourly = hourly
        self.from_token = nn.Linear(token_width, 3 * width)
        self.from_state = nn.Linear(width, 3 * width)
        for gate in self.from_state.weight.chunk(3):
            nn.init.orthogonal_(gate)

    def forward(self, summaries: Tensor, tokens: Tensor) -> Tensor:
        """Maps examples × tokens × token width to examples × `width`. If `hourly`, it gives that for every token."""
        state = tokens.new_zeros(tokens.shape[0], self.width)
        states = []
        for step in self.from_token(tokens).unbind(1):
            reset, keep, news = step.chunk(3, -1)
            past_reset, past_keep, past = self.from_state(state).chunk(3, -1)
            candidate = (news + (reset + past_reset).sigmoid() * past).tanh()
            state = candidate + (keep + past_keep).sigmoid() * (state - candidate)
            states.append(state)
        return torch.stack(states, 1) if self.hourly else state
