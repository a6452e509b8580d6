"""All modalities, concatenated and fused by a dense layer, beside a linear path over the summaries."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from wardfed.modalities.documents.mtsan import MtsanReader
from wardfed.modalities.ecg.danin import DaninReader
from wardfed.models.backbones.layers import sequence_layers
from wardfed.models.directions import Directions
from wardfed.models.forest import Forest
from wardfed.models.heads import class_tilt
from wardfed.models.imputation import Imputation
from wardfed.models.inputs import summary_width, token_width
from wardfed.models.link import Link
from wardfed.models.scaling import Scaling
from wardfed.study.schema import Study

# Each turns plain summaries, and tokens of its own kind, into `width` features for the head.
_READERS: dict[str, type[DaninReader | MtsanReader]] = {"danin": DaninReader, "mtsan": MtsanReader}


class Network(nn.Module):
    # These start at zero, so that the deep path adds nothing until it has learnt something.
    STARTS_AT_ZERO = ("wide", "head")

    centre: Tensor
    logit_offset: Tensor  # For each output.
    selected: Tensor | None  # 1 for each summary that is used, and otherwise 0.
    undirected: Tensor | None  # 1 for each summary that the deep path may read: it could go against a direction.
    ranges: Tensor | None  # Numbers × 2: how far the training patients' values reach, in widths. No score reads it.

    def __init__(self, study: Study) -> None:
        super().__init__()
        model, summaries, outputs = study.model, summary_width(study), study.task.outputs
        self.register_buffer("logit_offset", model.logit_offset - class_tilt(study.task), persistent=False)
        self.residual_scale = model.residual_scale
        self.study = study
        self.scaling = Scaling(study)
        self.imputation = Imputation(study) if study.variables.imputation == "mean" else None
        self.wide = nn.Linear(summaries, outputs)
        self.sequence: nn.Module | None = None
        self.fusion: nn.Module | None = None
        self.reader = _READERS[model.kind](study) if model.reader else None
        deep = self.reader.width if self.reader else 0
        if token_width(study) and not self.reader:
            self.sequence = nn.Sequential(nn.Linear(token_width(study), model.width), *sequence_layers(study))
            deep = 2 * model.width
        if model.kind == "dense":
            first, *rest = (nn.Linear(*widths) for widths in pairwise([summaries, *model.hidden]))
            self.fusion = nn.Sequential(first, *(part for layer in rest for part in (nn.ReLU(), layer)))
            deep = model.hidden[-1]
        elif model.fusion and model.kind != "linear" and not self.reader:
            self.fusion = nn.Linear(summaries + deep, model.fusion)
            deep = model.fusion
        self.head = nn.Linear(deep, outputs, bias=False) if deep else None
        self.link = Link(model) if study.task.kind == "binary" else None
        self.forest = Forest(study) if study.trees else None
        self.register_buffer("centre", torch.zeros(summaries))
        self.register_buffer("selected", torch.ones(summaries) if study.variables.least_correlation else None)
        is_declared = Directions(study).is_declared
        undirected = torch.from_numpy(~is_declared).float() if is_declared.any() else None
        self.register_buffer("undirected", undirected, persistent=False)
        numbers = len(study.variables.numbers)
        self.register_buffer("ranges", torch.zeros(numbers, 2) if study.variables.supported_ranges else None)

    def forward(self, summaries: Tensor, tokens: Tensor, *, with_trees: bool = True) -> Tensor:
        """Patients × examples × outputs. No example sees a later one."""
        inputs = self.inputs(summaries)
        scores = self._both_paths(summaries, inputs, tokens)
        if self.forest and with_trees:
            scores = scores + self.forest.vote * (self.forest(inputs) - scores)
        outputs: Tensor = self.link(scores) if self.link else scores
        return outputs

    def inputs(self, summaries: Tensor) -> Tensor:
        """Scaled, centred and selected. It is an affine map, on which explanations rely."""
        centre = self.centre * self.imputation(summaries) if self.imputation else self.centre
        centred: Tensor = self.scaling.of_summaries(summaries) - centre
        return centred if self.selected is None else centred * self.selected

    def _both_paths(self, summaries: Tensor, inputs: Tensor, tokens: Tensor) -> Tensor:
        outputs: Tensor = self.wide(inputs) + self.logit_offset
        if self.head is None:
            return outputs
        deep = self._read_out(tokens) if self.sequence else []
        if self.reader:
            deep = [self.reader(summaries, tokens)]
        if self.fusion:
            undirected = inputs if self.undirected is None else inputs * self.undirected
            deep = [self.fusion(torch.cat([undirected, *deep], -1)).relu()]
        # Scaled down, or the head's gradient would take most of each patient's clip norm.
        return outputs.add(self.head(self.residual_scale * torch.cat(deep, -1)))

    def _read_out(self, tokens: Tensor) -> list[Tensor]:
        """The mean of the encoded tokens so far, and the latest."""
        assert self.sequence is not None
        tokens = self.scaling.of_tokens(tokens)
        if self.study.task.is_hourly:
            encoded = self.sequence(tokens.squeeze(-2))
            return [
                encoded.cumsum(-2) / torch.arange(1, encoded.shape[-2] + 1, device=encoded.device)[:, None],
                encoded,
            ]
        encoded = self.sequence(tokens)
        return [encoded.mean(-2), encoded[..., -1, :]]
