"""A document's class, and the sentences that weighed most."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from wardfed.errors import UserError
from wardfed.modalities.documents.backbone import tiers_of
from wardfed.modalities.documents.encoder import DocumentEncoder
from wardfed.modalities.documents.tiers import Reading, inputs_of
from wardfed.modalities.modality import Encoder
from wardfed.models.inputs import FeatureLayout, token_shape
from wardfed.results.model import TrainedModel
from wardfed.study.schema import Study

_RUNS = 16  # Of sentences, left out in turn. The weightiest runs are then cut up again.


@dataclass(frozen=True, repr=False)
class Sentence:
    """A sentence of a document, and how much it weighed for the predicted class."""

    text: str
    weight: float  # How far the label's log-odds fall without it.


@dataclass(frozen=True, repr=False)
class Verdict:
    """A document's predicted class, the probability of each class, and the sentences that weighed most."""

    label: str
    probabilities: list[float]
    sentences: list[Sentence]


def screening_classes(study: Study) -> list[str]:
    """Returns the study's classes. Raises UserError unless it classifies documents by their text alone."""
    if not tiers_of(study) or not study.task.class_levels or len(study.variables.names) > 1:
        raise UserError(
            f"{study.name} does not classify documents by their text alone. Give a model of document-sensitivity."
        )
    return study.task.class_names


class Screen:
    """Classifies documents one at a time with a trained MTSAN model."""

    def __init__(self, model: TrainedModel, encoder: Encoder) -> None:
        self.classes = screening_classes(model.study)
        self._study, self._network, self._encoder = model.study, model.scorer, DocumentEncoder(encoder, model.study)

    def judge(self, text: str, sentences: int = 0) -> Verdict | None:
        """Classifies one text, and finds up to `sentences` that weighed most.

        Returns None if it cannot be read whole.
        """
        reading = self._encoder.read(text)
        if reading is None or not (logits := self._logits(reading, [range(0)])[0]).isfinite().all():
            return None
        label = int(logits.argmax())
        weights = self._weightiest(reading, label, sentences) if sentences else []
        found = [Sentence(" ".join(text[slice(*reading.spans[at])].split()), weight) for at, weight in weights]
        return Verdict(self.classes[label], logits.softmax(0).tolist(), found)

    def _weightiest(self, reading: Reading, label: int, count: int) -> list[tuple[int, float]]:
        """Finds the weightiest sentences by leaving out runs of them, since each in turn would take quadratic time."""
        best = [(range(len(reading.spans)), 0.0)]
        while True:
            runs = [part for run, _ in best for part in _parts_of(run)]
            logits = self._logits(reading, [range(0), *runs])
            odds = logits[:, label] - logits[:, np.arange(len(self.classes)) != label].logsumexp(1)
            best = sorted(zip(runs, (odds[0] - odds[1:]).tolist(), strict=True), key=lambda one: -one[1])[:count]
            if all(len(run) == 1 for run, _ in best):
                return [(run.start, weight) for run, weight in best if weight > 0]

    @torch.inference_mode()
    def _logits(self, reading: Reading, left_out: Sequence[range]) -> torch.Tensor:
        study, layout = self._study, FeatureLayout(self._study)
        assert study.variables.notes is not None
        summaries = np.zeros((len(left_out), layout.width), np.float32)
        tokens = np.zeros((len(left_out), *token_shape(study)), np.float32)
        summaries[:, layout.has_notes] = 1
        for row, run in enumerate(left_out):
            if len(run) < len(reading.spans):
                mean, tokens[row] = inputs_of(reading.without(run) if run else reading, study)
                summaries[row, layout.embedding] = study.variables.notes.weight * mean
        logits: torch.Tensor = self._network(torch.from_numpy(summaries)[:, None], torch.from_numpy(tokens)[:, None])
        return logits[:, 0]


def _parts_of(run: range) -> list[range]:
    step = -(-len(run) // _RUNS)
    return [run[start : start + step] for start in range(0, len(run), step)]
