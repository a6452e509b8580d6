"""An LSTM layer in the form in which it is exported."""

import torch
from torch import Tensor, nn

from wardfed.models.backbones.layers import LSTMLayer


class OnnxLSTM(nn.Module):
    """An `LSTMLayer` as ONNX's own operator. The layer's loop would be unrolled, and so fix the number of hours."""

    weights: Tensor
    recurrence: Tensor
    biases: Tensor

    def __init__(self, layer: LSTMLayer) -> None:
        super().__init__()
        self._width = layer.from_state.in_features
        bias = layer.from_input.bias.detach().clone()
        bias.chunk(4)[1].add_(1)
        self.register_buffer("weights", _in_onnx_order(layer.from_input.weight))
        self.register_buffer("recurrence", _in_onnx_order(layer.from_state.weight))
        self.register_buffer("biases", nn.functional.pad(_in_onnx_order(bias), (0, len(bias))))

    def forward(self, tokens: Tensor) -> Tensor:
        steps = tokens.transpose(0, 1)
        states = torch.onnx.ops.symbolic(
            "LSTM",
            (steps, self.weights, self.recurrence, self.biases),
            {"hidden_size": self._width},
            dtype=tokens.dtype,
            shape=(steps.shape[0], 1, steps.shape[1], self._width),
        )
        return states.squeeze(1).transpose(0, 1)


def _in_onnx_order(gates: Tensor) -> Tensor:
    take, keep, news, show = gates.detach().chunk(4)
    return torch.cat([take, show, keep, news])[None]
