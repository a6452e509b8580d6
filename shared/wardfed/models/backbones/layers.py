"""Encoders of a series of tokens, from plain linear layers, which the fast clipping covers.

Each takes and gives patients × … × tokens × width. Opacus's own layers would be slower, and its
`DPMultiheadAttention(batch_first=True)` is wrong in version 1.6.
"""

from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from wardfed.study.model import AttentionModel, LayeredModel

_KERNEL = 3
_FEW_TOKENS = 15  # Up to here, the CPU's fused attention trains more slowly than plain products.


def sinusoidal_positions(tokens: int, width: int) -> Tensor:
    """Returns the Transformer's fixed positional encoding, tokens × width, with sines and cosines in turn."""
    angles = np.arange(tokens)[:, None] / 10_000 ** (np.arange(0, width, 2) / width)
    return torch.from_numpy(np.stack([np.sin(angles), np.cos(angles)], axis=2)).flatten(1).float()


class Positions(nn.Module):
    """Adds a fixed sinusoidal encoding of its position to each token."""

    table: Tensor

    def __init__(self, tokens: int, width: int) -> None:
        super().__init__()
        self.register_buffer("table", sinusoidal_positions(tokens, width), persistent=False)

    def forward(self, tokens: Tensor) -> Tensor:
        return tokens + self.table[: tokens.shape[-2]]


def _attended(query: Tensor, key: Tensor, value: Tensor, causal: bool) -> Tensor:
    """Returns scaled dot-product attention. Each argument is sequences × heads × tokens × features."""
    if query.is_cpu and query.requires_grad and not causal and query.shape[2] <= _FEW_TOKENS:
        # Softmax is slow along a short last axis, so the keys go first.
        scores: Tensor = (key @ query.mT).permute(2, 0, 1, 3).contiguous() * query.shape[3] ** -0.5
        return scores.softmax(0).permute(1, 2, 3, 0) @ value
    # CUDA's fused kernel ignores torch's precision settings, and launches at most 65,535 sequences.
    with nullcontext() if query.is_cpu else sdpa_kernel(SDPBackend.MATH):
        return nn.functional.scaled_dot_product_attention(query, key, value, is_causal=causal)


class TransformerLayer(nn.Module):
    """A pre-norm layer of self-attention and a feed-forward block. If `causal`, no token sees a later one."""

    def __init__(self, model: AttentionModel, causal: bool) -> None:
        super().__init__()
        self.heads, self.residual_scale, self.causal = model.heads, model.residual_scale, causal
        # A linear layer follows each norm, so a gain and a bias would only be more weights to noise.
        self.norm = nn.LayerNorm(model.width, elementwise_affine=False)
        self.query_key_value = nn.Linear(model.width, 3 * model.width)
        self.attention_output = nn.Linear(model.width, model.width)
        self.expand = nn.Linear(model.width, 2 * model.width)
        self.contract = nn.Linear(2 * model.width, model.width)

    def forward(self, tokens: Tensor) -> Tensor:
        projected = self.query_key_value(self.norm(tokens)).flatten(0, -3)
        query, key, value = (part.transpose(1, 2) for part in projected.unflatten(2, (3, self.heads, -1)).unbind(2))
        attended = _attended(query, key, value, self.causal)
        tokens = tokens.add(
            self.attention_output(attended.transpose(1, 2).reshape(tokens.shape)), alpha=self.residual_scale
        )
        hidden = self.expand(self.norm(tokens)).relu()
        return tokens.add(self.contract(hidden), alpha=self.residual_scale)


class ConvolutionLayer(nn.Module):
    """A residual causal convolution, whose taps lie twice as far apart in each further layer."""

    def __init__(self, model: LayeredModel, depth: int) -> None:
        super().__init__()
        self.residual_scale, self.dilation = model.residual_scale, 2 ** (depth % 8)
        self.kernel = nn.Linear(_KERNEL * model.width, model.width)

    def forward(self, tokens: Tensor) -> Tensor:
        dilation = min(self.dilation, tokens.shape[-2])  # Further back there is only padding.
        padded = nn.functional.pad(tokens, (0, 0, (_KERNEL - 1) * dilation, 0))
        taps = [padded.narrow(-2, tap * dilation, tokens.shape[-2]) for tap in range(_KERNEL)]
        return tokens.add(self.kernel(torch.cat(taps, -1)).relu(), alpha=self.residual_scale)


class LSTMLayer(nn.Module):
    """A long short-term memory layer, which returns its hidden state after each token."""

    def __init__(self, model: LayeredModel) -> None:
        super().__init__()
        self.from_input = nn.Linear(model.width, 4 * model.width)
        self.from_state = nn.Linear(model.width, 4 * model.width, bias=False)

    def forward(self, tokens: Tensor) -> Tensor:
        state = cell = torch.zeros_like(tokens[..., 0, :])
        states = []
        for step in self.from_input(tokens).unbind(-2):
            take, keep, news, show = (step + self.from_state(state)).chunk(4, -1)
            cell = (keep + 1).sigmoid() * cell + take.sigmoid() * news.tanh()  # It starts out remembering.
            states.append(state := show.sigmoid() * cell.tanh())
        return torch.stack(states, -2)
