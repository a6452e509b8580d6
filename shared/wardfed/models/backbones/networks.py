"""The backbones for clinical records."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from wardfed.backbone import Backbone
from wardfed.models.backbones.layers import LSTMLayer
from wardfed.models.backbones.onnx_lstm import OnnxLSTM


class DenseBackbone(Backbone):
    """Dense layers over the summaries, whose width is the first of `widths`."""

    stored_prefix = ""

    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        first, *rest = (nn.Linear(*pair) for pair in pairwise(widths))
        self.fusion = nn.Sequential(first, *(part for layer in rest for part in (nn.ReLU(), layer)))
        self.width = widths[-1]

    def forward(self, summaries: Tensor, tokens: Tensor) -> Tensor:
        features: Tensor = self.fusion(summaries).relu()
        return features


class SequenceBackbone(Backbone):
    """Encodes the tokens, if there are any, and fuses their read-out with the summaries, if `fusion` is above 0."""

    stored_prefix = ""

    def __init__(
        self, layers: list[nn.Module], token_width: int, width: int, summaries: int, fusion: int, *, is_hourly: bool
    ) -> None:
        super().__init__()
        self._is_hourly, read_out = is_hourly, 2 * width * bool(layers)
        self.sequence = nn.Sequential(nn.Linear(token_width, width), *layers) if layers else None
        self.fusion = nn.Linear(summaries + read_out, fusion) if fusion else None
        self.width = fusion or read_out

    def forward(self, summaries: Tensor, tokens: Tensor) -> Tensor:
        features = self._read_out(self.sequence, tokens) if self.sequence else []
        if self.fusion:
            features = [self.fusion(torch.cat([summaries, *features], -1)).relu()]
        return torch.cat(features, -1)

    def prepare_for_export(self) -> None:
        if self.sequence:
            layers = (OnnxLSTM(layer) if isinstance(layer, LSTMLayer) else layer for layer in self.sequence)
            self.sequence = nn.Sequential(*layers)

    def _read_out(self, sequence: nn.Module, tokens: Tensor) -> list[Tensor]:
        """The mean of the encoded tokens so far, and the latest."""
        if self._is_hourly:
            encoded = sequence(tokens.squeeze(-2))
            hours = torch.arange(1, encoded.shape[-2] + 1, device=encoded.device)
            return [encoded.cumsum(-2) / hours[:, None], encoded]
        encoded = sequence(tokens)
        return [encoded.mean(-2), encoded[..., -1, :]]
