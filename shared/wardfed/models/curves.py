"""Quantile scaling: each number becomes three features, along curves that follow from private histograms.

They are its normal score, that score's distance from the middle, and what else its histograms show of the outcome.
The curves are part of the network, because they arrive only after the features have been frozen.
"""

import torch
from torch import Tensor, nn

from wardfed.models.inputs import FeatureLayout
from wardfed.study.schema import Study

_HALVINGS = 5
KNOTS = 2**_HALVINGS + 1
SCORE, DISTANCE, SHAPE = range(CURVES := 3)
SCORE_SCALE = 0.85  # A feature is this times the normal score.
STEPS_TO_A_VALUE = 8  # To look a value up takes about as long as to go through so many.

# Which curve a series' summary follows, and from which other summary's value.
_OF_SERIES = {name: (SCORE, name) for name in ("last", "min", "max", "mean")} | {
    "abs_last": (DISTANCE, "last"),
    "abs_mean": (DISTANCE, "mean"),
    "abs_late_mean": (SHAPE, "last"),
}


class Curves(nn.Module):
    """Maps the values of the study's `curved` numbers along straight pieces. What was not measured stays zero."""

    knots: Tensor  # Numbers × KNOTS, in widths. They never fall.
    heights: Tensor  # Numbers × CURVES × KNOTS.
    of_values: Tensor
    of_features: Tensor
    weights: Tensor
    columns: Tensor
    series: Tensor

    def __init__(self, study: Study) -> None:
        super().__init__()
        layout, variables = FeatureLayout(study), study.variables
        features = _features(study, layout)
        values = list(dict.fromkeys((number, source, flag) for number, _, source, flag in features.values()))
        place = {value: at for at, value in enumerate(values)}
        of_features = [(place[number, source, flag], curve) for number, curve, source, flag in features.values()]
        series = [at for at, name in enumerate(variables.series) if name in variables.curved]
        weights = [(variables.series | variables.static)[name].weight for name in variables.curved]
        self.register_buffer("knots", torch.zeros(len(weights), KNOTS))
        self.register_buffer("heights", torch.zeros(len(weights), CURVES, KNOTS))
        fixed = {
            "of_values": torch.tensor(values).T,
            "of_features": torch.tensor(of_features).T,
            "weights": torch.tensor([weights[number] for number, _, _ in values]),
            "columns": torch.tensor(list(features)),
            "series": torch.tensor(series, dtype=torch.long),
        }
        for name, tensor in fixed.items():
            self.register_buffer(name, tensor.contiguous(), persistent=False)

    def of_summaries(self, summaries: Tensor) -> Tensor:
        """Returns the summaries with the curves' features in their columns."""
        (numbers, sources, flags), (values, curves) = self.of_values, self.of_features
        pieces, shares = self._located(_taken(summaries, sources) / self.weights, numbers)
        found = self._at(numbers[values], curves, _taken(pieces, values), _taken(shares, values))
        found = found * _taken(summaries, flags[values])  # A flag is the number's weight, or zero.
        return summaries.scatter(-1, self.columns.expand_as(found), found)

    def of_tokens(self, tokens: Tensor) -> Tensor:
        """Returns the tokens with normal scores for the curved series' means."""
        if not len(self.series):
            return tokens
        means, flags = (_taken(half, self.series) for half in tokens.chunk(2, -1))
        numbers = torch.arange(len(self.series), device=tokens.device)
        found = self._at(numbers, SCORE, *self._located(means, numbers)) * flags
        return tokens.scatter(-1, self.series.expand_as(found), found)

    def _located(self, values: Tensor, numbers: Tensor) -> tuple[Tensor, Tensor]:
        """Returns each value's piece, and how far along it lies. The search takes the same steps for any value."""
        knots, first = self.knots.flatten(), numbers * KNOTS
        left = first.expand_as(values)
        for halving in reversed(range(_HALVINGS)):
            further = left + 2**halving
            left = torch.where(values >= knots[further], further, left)
        low = knots[left]
        return left - first, ((values - low) / (knots[left + 1] - low).clamp(min=1e-9)).clamp(0, 1)

    def _at(self, numbers: Tensor, curves: Tensor | int, pieces: Tensor, shares: Tensor) -> Tensor:
        heights, left = self.heights.flatten(), (numbers * CURVES + curves) * KNOTS + pieces
        low = heights[left]
        return low + shares * (heights[left + 1] - low)


def _features(study: Study, layout: FeatureLayout) -> dict[int, tuple[int, int, int, int]]:
    """Returns, by each column that a curve fills: its number, its curve, and the columns of its value and its flag."""
    variables, features = study.variables, {}
    position = {name: at for group in (variables.series, variables.static) for at, name in enumerate(group)}
    for number, name in enumerate(variables.curved):
        blocks = layout.series if name in variables.series else layout.static
        own = {summary: block.start + position[name] for summary, block in blocks.items()}
        if name in variables.series:
            for summary, (curve, source) in _OF_SERIES.items():
                if summary in own:
                    features[own[summary]] = number, curve, own.get(source, own["last"]), own["measured"]
        else:
            columns = own["first"], layout.curves[name].start, layout.curves[name].start + 1
            features |= {at: (number, curve, own["first"], own["measured"]) for curve, at in enumerate(columns)}
    return features


def _taken(table: Tensor, columns: Tensor) -> Tensor:
    """Along the last axis, `gather` is several times as fast as `index_select`."""
    return table.gather(-1, columns.expand(*table.shape[:-1], -1))
