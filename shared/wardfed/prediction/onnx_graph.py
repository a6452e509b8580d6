"""A trained model as a module that ONNX can hold: features in, and the final prediction out."""

from torch import Tensor, nn

from wardfed.results.model import TrainedModel


class Graph(nn.Module):
    """Maps summaries and tokens to a trained model's final predictions. It can only be exported, not run."""

    def __init__(self, model: TrainedModel) -> None:
        super().__init__()
        self._task, self.network = model.study.task, model.network()
        if self.network.backbone:
            self.network.backbone.prepare_for_export()
        self.requires_grad_(False).eval()

    def forward(self, summaries: Tensor, tokens: Tensor | None = None) -> Tensor:
        if tokens is not None and self._task.is_hourly:
            tokens = tokens.unsqueeze(-2)
        return self._task.predictions(self.network(summaries, tokens))
