"""A linear path over per-variable summaries, plus a small transformer over time."""

import numpy as np
import torch
from torch import Tensor, nn

from wardfed.models.inputs import summary_width, token_width
from wardfed.study.schema import Model, Study


def sinusoidal_positions(tokens: int, width: int) -> Tensor:
    angles = np.arange(tokens)[:, None] / 10_000 ** (np.arange(0, width, 2) / width)
    return torch.from_numpy(np.stack([np.sin(angles), np.cos(angles)], axis=2)).flatten(1).float()


class EncoderLayer(nn.Module):
    """Pre-norm, from plain linear layers: `DPMultiheadAttention(batch_first=True)` is wrong in Opacus 1.6."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.heads = model.heads
        self.residual_scale = model.residual_scale
        # A linear layer follows each norm, so a gain and a bias would only be more weights to noise.
        self.norm = nn.LayerNorm(model.width, elementwise_affine=False)
        self.query_key_value = nn.Linear(model.width, 3 * model.width)
        self.attention_output = nn.Linear(model.width, model.width)
        self.expand = nn.Linear(model.width, 2 * model.width)
        self.contract = nn.Linear(2 * model.width, model.width)

    def forward(self, tokens: Tensor) -> Tensor:
        projected = self.query_key_value(self.norm(tokens))
        query, key, value = (part.transpose(1, 2) for part in projected.unflatten(2, (3, self.heads, -1)).unbind(2))
        attended = nn.functional.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        tokens = tokens.add(self.attention_output(attended), alpha=self.residual_scale)
        hidden = self.expand(self.norm(tokens)).relu()
        return tokens.add(self.contract(hidden), alpha=self.residual_scale)


class WideTransformer(nn.Module):
    # These start at zero, so that the transformer adds nothing until it has learnt something.
    STARTS_AT_ZERO = ("wide", "head")

    centre: Tensor
    positions: Tensor

    def __init__(self, study: Study) -> None:
        super().__init__()
        model = study.model
        self.logit_offset = model.logit_offset
        self.residual_scale = model.residual_scale
        self.wide = nn.Linear(summary_width(study), 1)
        self.embed = nn.Linear(token_width(study), model.width)
        self.layers = nn.Sequential(*(EncoderLayer(model) for _ in range(model.layers)))
        self.head = nn.Linear(2 * model.width, 1, bias=False)
        self.register_buffer("centre", torch.zeros(summary_width(study)))
        self.register_buffer("positions", sinusoidal_positions(study.task.tokens, model.width), persistent=False)

    def forward(self, summaries: Tensor, tokens: Tensor) -> Tensor:
        """One logit per patient."""
        encoded = self.layers(self.embed(tokens) + self.positions)
        # Scaled down, or the head's gradient would take most of each patient's clip norm.
        read_out = self.residual_scale * torch.cat([encoded.mean(1), encoded[:, -1]], dim=1)
        logits: Tensor = self.wide(summaries - self.centre) + self.head(read_out)
        return logits.squeeze(1) + self.logit_offset
