"""Why a beat gets its class: the network's own sum, term by term. Nothing is approximated."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from wardfed.explanation.contributions import Contribution
from wardfed.explanation.explanation import Explanation
from wardfed.modalities.ecg.danin import DaninBackbone
from wardfed.modalities.ecg.measures import MEASURES, RULES, TERMS
from wardfed.models.inputs import Examples
from wardfed.models.network import Network

Scores = NDArray[np.float64]  # A logit for each class, less their mean.


class Part(NamedTuple):
    """One rule's or one measure's contribution to each class's score."""

    key: str
    title: str
    value: str  # A rule's strength, or a measure's reading.
    scores: Scores


@dataclass(frozen=True, repr=False)
class BeatExplanation:
    """One beat's prediction, taken apart.

    `baseline`, `rules` and `measures` add up to `scores`, whose softmax is `probabilities`. Patient data.
    """

    id: str
    classes: list[str]
    probabilities: NDArray[np.float32]
    scores: Scores
    baseline: Scores  # Of a beat with the training beats' mean measures, before any rule.
    rules: list[Part]  # The strongest first.
    strengths: list[float]
    measures: list[Part]  # On the linear path. Those that weigh most for the likeliest class come first.
    traces: NDArray[np.float32]

    @property
    def likeliest(self) -> int:
        """The position of the predicted class."""
        return int(self.probabilities.argmax())

    @property
    def conditions(self) -> list[Part]:
        """The measures that the rules read."""
        return [part for name in TERMS for part in self.measures if part.key == name]

    def in_general_form(self) -> Explanation:
        """Returns the explanation of the likeliest class, in the form that all modalities share."""
        at = self.likeliest
        parts = [
            Contribution(key, title, float(own[at]), level=value)
            for key, title, value, own in self.rules + self.measures
        ]
        return Explanation(
            id=self.id,
            hour=None,
            class_name=self.classes[at],
            prediction=float(self.probabilities[at]),
            scale="centred logit",
            score=float(self.scores[at]),
            baseline=float(self.baseline[at]),
            remainder=0.0,
            _contributions=lambda: sorted(parts, key=lambda part: -abs(part.contribution)),
        )


@torch.inference_mode()
def explain_beat(network: Network, examples: Examples, row: int) -> BeatExplanation:
    """Takes the network's sum for one beat apart."""
    summaries, tokens = (torch.from_numpy(part[row]) for part in (examples.summaries, examples.tokens))
    outputs = network(summaries[None, None], tokens[None, None])[0, 0]
    rules, strengths = [], []
    if isinstance(network.backbone, DaninBackbone) and network.head:
        features = network.residual_scale * network.backbone(summaries[None, None], tokens[None, None])[0, 0]
        by_rule = _centred((network.head.weight * features).unflatten(1, (len(RULES), -1)).sum(2).T)
        ordered = network.backbone.strengths(summaries).sort(descending=True, stable=True)
        strengths = ordered.values.tolist()
        rules = [
            Part(f"rule_{at + 1}", _condition(at), f"{strength:.0%}", by_rule[at])
            for at, strength in zip(ordered.indices.tolist(), strengths, strict=True)
        ]
    by_measure = _centred((network.wide.weight * network.inputs(summaries)).T)
    measures = [
        Part(name, measure.title, measure.written(feature), scores)
        for (name, measure), feature, scores in zip(MEASURES.items(), summaries.tolist(), by_measure, strict=True)
    ]
    likeliest = int(outputs.argmax())
    return BeatExplanation(
        id=str(examples.ids[row]),
        classes=network.study.task.class_names,
        probabilities=network.study.task.predictions(outputs).numpy(),
        scores=_centred(outputs),
        baseline=_centred(network.wide.bias + network.logit_offset),
        rules=rules,
        strengths=strengths,
        measures=sorted(measures, key=lambda part: -abs(part.scores[likeliest])),
        traces=examples.tokens[row],
    )


def _condition(rule: int) -> str:
    *others, last = RULES[rule]
    return f"If {', '.join(others)} and {last}"


def _centred(logits: torch.Tensor) -> Scores:
    return (logits.double() - logits.double().mean(-1, keepdim=True)).numpy()
