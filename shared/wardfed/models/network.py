"""A study's whole model: a linear path over the summaries, beside a backbone with a linear head."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from wardfed.models.curves import Curves
from wardfed.models.directions import Directions
from wardfed.models.forest import Forest
from wardfed.models.imputation import Imputation
from wardfed.models.inputs import summary_width, token_width
from wardfed.models.link import Link
from wardfed.models.scaling import Scaling
from wardfed.study.schema import Study


class Network(nn.Module):
    """Maps summaries and tokens to the task's outputs. It holds the private statistics that prepare them."""

    centre: Tensor
    logit_offset: Tensor  # For each output.
    selected: Tensor | None  # 1 for each summary that is used, and otherwise 0.
    undirected: Tensor | None  # 1 for each summary that the deep path may read: it could go against a direction.
    ranges: Tensor | None  # Numbers × 2: how far the training patients' values reach, in widths. No score reads it.
    baseline: Tensor | None  # What the task's loss needs of the cohort.
    settings: Tensor | None  # If the run set them: the clip norm, the factor for `evened`, and the usual step.

    def __init__(self, study: Study) -> None:
        super().__init__()
        model, summaries, outputs = study.model, summary_width(study), study.task.outputs
        # Arithmetic on the meta device would import torch's compiler, which takes a second.
        offsets = np.float32(model.offset) + np.array(study.task.output_offsets, np.float32)
        self.register_buffer("logit_offset", torch.tensor(offsets.tolist()), persistent=False)
        self.residual_scale = model.residual_scale
        self.study = study
        self.curves = Curves(study) if study.variables.curved else None
        self.scaling = Scaling(study)
        self.imputation = Imputation(study) if study.variables.imputation == "mean" else None
        self.wide = nn.Linear(summaries, outputs)
        self.backbone = model.backbone(study.task, study.variables, summaries)
        self.head = nn.Linear(self.backbone.width, outputs, bias=False) if self.backbone else None
        self._has_series_tokens = bool(study.variables.series and token_width(study))
        self.link = Link(model) if study.task.gives_risk else None
        self.forest = Forest(study) if study.trees else None
        self.register_buffer("centre", torch.zeros(summaries))
        self.register_buffer("selected", torch.ones(summaries) if study.variables.least_correlation else None)
        is_declared = Directions(study).is_declared
        undirected = torch.from_numpy(~is_declared).float() if is_declared.any() else None
        self.register_buffer("undirected", undirected, persistent=False)
        numbers = len(study.variables.numbers)
        self.register_buffer("ranges", torch.zeros(numbers, 2) if study.variables.supported_ranges else None)
        baseline = study.task.guessed_start.baseline
        self.register_buffer("baseline", torch.tensor(baseline, dtype=torch.float32) if len(baseline) else None)
        self.register_buffer("settings", torch.zeros(3) if study.sets_itself else None)

    def forward(self, summaries: Tensor, tokens: Tensor, *, with_trees: bool = True, evened: bool = False) -> Tensor:
        """Returns the outputs, patients × examples × outputs. No example sees a later one.

        With `evened`, an example with long inputs passes on less of its gradient, whatever its outcome. Clipping alone
        would cut down only those with the rarer outcome, and so make every risk too low.
        """
        inputs = self.inputs(summaries)
        scores = self._both_paths(summaries, inputs, tokens)
        if self.forest and with_trees:
            scores = scores + self.forest.vote * (self.forest(inputs) - scores)
        outputs: Tensor = self.link(scores) if self.link else scores
        if evened and self.settings is not None:
            lengths = (inputs.square().sum(-1, keepdim=True) + 1).sqrt()
            outputs = outputs.detach() + (outputs - outputs.detach()) / (lengths * self.settings[1]).clamp(min=1)
        return outputs

    def inputs(self, summaries: Tensor) -> Tensor:
        """Returns the summaries scaled, centred and selected. Explanations need it to be affine after the curves."""
        summaries = self.curves.of_summaries(summaries) if self.curves else summaries
        centre = self.centre * self.imputation(summaries) if self.imputation else self.centre
        centred: Tensor = self.scaling.of_summaries(summaries) - centre
        return centred if self.selected is None else centred * self.selected

    def stored_tensors(self) -> dict[str, Tensor]:
        """Returns all weights and statistics, by their names in a saved model."""
        return {self._stored_name(name): tensor for name, tensor in self.state_dict().items()}

    def load_stored(self, tensors: Mapping[str, Tensor]) -> None:
        """Takes what `stored_tensors` gave. Raises RuntimeError if it does not fit."""
        names = {self._stored_name(name): name for name in self.state_dict()}
        self.load_state_dict({names.get(name, name): tensor for name, tensor in tensors.items()})

    def _stored_name(self, name: str) -> str:
        part, _, rest = name.partition(".")
        return self.backbone.stored_prefix + rest if self.backbone and part == "backbone" else name

    def _both_paths(self, summaries: Tensor, inputs: Tensor, tokens: Tensor) -> Tensor:
        outputs: Tensor = self.wide(inputs) + self.logit_offset
        if not (self.backbone and self.head):
            return outputs
        if not self.backbone.reads_raw_summaries:
            summaries = inputs if self.undirected is None else inputs * self.undirected
        if self._has_series_tokens:
            tokens = self.scaling.of_tokens(self.curves.of_tokens(tokens) if self.curves else tokens)
        features = self.backbone(summaries, tokens)
        # Scaled down, or the head's gradient would take most of each patient's clip norm.
        return outputs.add(self.head(self.residual_scale * features))
