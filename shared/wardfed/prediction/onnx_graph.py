"""A trained model as a module that ONNX can hold: features in, and the final prediction out."""

import torch
from torch import Tensor, nn

from wardfed.models.backbones.layers import LSTMLayer
from wardfed.models.heads import predictions
from wardfed.results.model import TrainedModel


class Graph(nn.Module):
    """It can only be exported, not run."""

    def __init__(self, model: TrainedModel) -> None:
        super().__init__()
        self._task, self.network = model.study.task, model.network()
        if isinstance(layers := self.network.sequence, nn.Sequential):
            self.network.sequence = nn.Sequential(
                *(_LSTM(one) if isinstance(one, LSTMLayer) else one for one in layers)
            )
        self.requires_grad_(False).eval()

    def forward(self, summaries: Tensor, tokens: Tensor | None = None) -> Tensor:
        if tokens is not None and self._task.is_hourly:
            tokens = tokens.unsqueeze(-2)
        return predictions(self._task, self.network(summaries, tokens))


class _LSTM(nn.Module):
    """ONNX's own operator. Our loop would be unrolled, and so fix the number of hours."""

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
