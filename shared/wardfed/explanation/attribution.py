"""Each input's share of a score, measured from a record with nothing in it.

The linear path's shares are exact. The deep path's are integrated gradients. Trees vote with their own shares,
and a binary model's link then scales them all alike.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from wardfed.explanation.tree_shares import TreeShares
from wardfed.models.inputs import Examples, activations_per_example, token_width, values_per_example
from wardfed.models.link import Link
from wardfed.results.model import TrainedModel

# A row's integral is taken again, with the next number of steps, while it misses the score by more than the tolerance.
_STEPS = (16, 64, 256, 1024)
_TOLERANCE = 0.005
_VALUES_PER_PASS = 2**20
_HOURS_TOGETHER = 8  # Hourly rows are padded to a multiple of this, so that they share passes.

Doubles = NDArray[np.float64]


class Shares(NamedTuple):
    """Each input's share of some rows' scores. For each of `rows`, `baseline` and all shares add up to `score`."""

    rows: NDArray[np.intp]
    output: NDArray[np.intp]  # The likeliest class, or 0.
    outputs: Doubles  # All of the network's.
    baseline: Doubles
    score: Doubles
    remainder: Doubles  # What the integral missed. It has been spread over the deep path's shares, by their size.
    summaries: Doubles
    tokens: Doubles  # rows × tokens × token_width. An hourly row's tokens are its patient's hours.


class Attributor:
    """Divides one model's scores among the summaries and tokens that it reads."""

    def __init__(self, model: TrainedModel) -> None:
        self._study, network = model.study, model.network().requires_grad_(False)
        self._reads_earlier_rows = model.study.task.is_hourly and token_width(model.study) > 0
        # Shares are of the features that the curves give. What follows those is affine, or smooth enough to integrate.
        self._curves, network.curves = network.curves, None
        with torch.inference_mode(False):
            slopes = torch.autograd.functional.jacobian(
                lambda summaries: network.wide(network.inputs(summaries)), torch.zeros_like(network.centre)
            )
        self._slopes: Doubles = slopes.double().numpy()
        self._inputs, blank = network.inputs, network.inputs(torch.zeros_like(network.centre))
        self._intercepts = (network.wide(blank).double() + network.logit_offset).numpy()
        network.wide.weight.zero_()
        network.wide.bias.zero_()
        network.logit_offset.zero_()
        self._link, network.link = network.link and network.link.double(), None
        forest, network.forest = network.forest, None
        self._trees = TreeShares(forest, blank) if forest else None
        self._vote = float(forest.vote) if forest else 0.0
        self._deep = network if network.head else None

    def shares(self, examples: Examples, rows: NDArray[np.intp]) -> Iterator[Shares]:
        """Yields the shares for these rows of the examples, in parts of bounded size and in no set order."""
        if curves := self._curves:
            summaries, tokens = torch.from_numpy(examples.summaries), torch.from_numpy(examples.tokens)
            tokens = curves.of_tokens(tokens) if token_width(self._study) else tokens
            examples = replace(examples, summaries=curves.of_summaries(summaries).numpy(), tokens=tokens.numpy())
        hours = examples.hours()[rows] if self._reads_earlier_rows else np.zeros_like(rows)
        lengths = (hours // _HOURS_TOGETHER + 1) * _HOURS_TOGETHER if self._reads_earlier_rows else hours + 1
        for length in np.unique(lengths).tolist():
            alike = lengths == length
            yield from self._refined(examples, rows[alike], hours[alike], length, _STEPS)

    def _refined(
        self, examples: Examples, rows: NDArray[np.intp], hours: NDArray[np.intp], length: int, steps: tuple[int, ...]
    ) -> Iterator[Shares]:
        per_row = length * (values_per_example(self._study) + activations_per_example(self._study))
        per_pass = max(1, _VALUES_PER_PASS // (per_row * (steps[0] if self._deep else 1)))
        is_rough = np.zeros(len(rows), dtype=np.bool_)
        for start in range(0, len(rows), per_pass):
            now = slice(start, start + per_pass)
            shares = self._shares(examples, rows[now], hours[now], length, steps[0], _VALUES_PER_PASS // per_row)
            shares = self._with_trees(self._trees, examples, shares) if self._trees else shares
            shares = _through(self._link, shares) if self._link else shares
            if steps[1:]:
                is_rough[now] = np.abs(shares.remainder) > _TOLERANCE
            yield Shares._make(part[~is_rough[now]] for part in shares) if is_rough[now].any() else shares
        if is_rough.any():
            yield from self._refined(examples, rows[is_rough], hours[is_rough], length, steps[1:])

    def _shares(
        self, examples: Examples, rows: NDArray[np.intp], hours: NDArray[np.intp], length: int, steps: int, room: int
    ) -> Shares:
        summaries = examples.summaries[rows]
        tokens = examples.tokens[(rows - hours)[:, None] + np.minimum(np.arange(length), hours[:, None])]
        outputs = self._intercepts + summaries @ self._slopes.T
        at_start = np.broadcast_to(self._intercepts, outputs.shape)
        of_summaries, of_tokens = np.zeros(summaries.shape), np.zeros(tokens.shape)
        remainder = np.zeros(len(rows))
        if self._deep:
            start, end, of_summaries, of_tokens = self._integrated(summaries, tokens, hours, outputs, steps, room)
            at_start, outputs = at_start + start, outputs + end
            change = ((end - start) * _contrast(outputs)).sum(1)
            remainder = change - of_summaries.sum(1) - of_tokens.sum((1, 2, 3))
            spread = remainder / (np.abs(of_summaries).sum(1) + np.abs(of_tokens).sum((1, 2, 3))).clip(1e-30)
            of_summaries += spread[:, None] * np.abs(of_summaries)
            of_tokens += spread[:, None, None, None] * np.abs(of_tokens)
        contrast = _contrast(outputs)
        return Shares(
            rows=rows,
            output=outputs.argmax(1),
            outputs=outputs,
            baseline=(at_start * contrast).sum(1),
            score=(outputs * contrast).sum(1),
            remainder=remainder,
            summaries=of_summaries + summaries * (contrast @ self._slopes),
            tokens=of_tokens.reshape(len(rows), length * tokens.shape[2], tokens.shape[3]),
        )

    def _with_trees(self, trees: TreeShares, examples: Examples, shares: Shares) -> Shares:
        of_trees, rest = trees.of(self._inputs(torch.from_numpy(examples.summaries[shares.rows]))), 1 - self._vote
        score = rest * shares.score + self._vote * (trees.baseline + of_trees.sum(1))
        return shares._replace(
            outputs=score[:, None],
            baseline=rest * shares.baseline + self._vote * trees.baseline,
            score=score,
            remainder=rest * shares.remainder,
            summaries=rest * shares.summaries + self._vote * of_trees,
            tokens=rest * shares.tokens,
        )

    @torch.inference_mode(False)
    @torch.enable_grad()
    def _integrated(
        self,
        summaries: NDArray[np.float32],
        tokens: NDArray[np.float32],
        hours: NDArray[np.intp],
        linear: Doubles,
        steps: int,
        room: int,
    ) -> tuple[Doubles, Doubles, Doubles, Doubles]:
        """Returns the deep path's outputs for an empty record and for the real one, and the shares between."""
        assert self._deep
        (rows, length), inputs = tokens.shape[:2], (torch.from_numpy(summaries), torch.from_numpy(tokens))
        # The midpoint rule, since a ReLU's gradient jumps. The record comes first: it decides the class.
        points = torch.tensor([1, 0, *((step + 0.5) / steps for step in range(steps))])
        weights = torch.tensor([0, 0, *[1 / steps] * steps])
        passes = -(-steps * rows // max(room, 2))
        ends: Doubles | None = None
        slopes = [torch.zeros_like(one) for one in inputs]
        for some, their_weights in zip(*(one.split(2 + steps // passes) for one in (points, weights)), strict=True):
            along = [(some.view(-1, *[1] * one.ndim) * one).requires_grad_() for one in inputs]
            outputs = self._deep(along[0].flatten(0, 1)[:, None].expand(-1, length, -1), along[1].flatten(0, 1))
            outputs = outputs.unflatten(0, (-1, rows))
            outputs = outputs[:, np.arange(rows), hours] if length > 1 else outputs[:, :, 0]
            ends = outputs.detach()[:2].double().numpy() if ends is None else ends
            pull = their_weights[:, None, None] * torch.from_numpy(_contrast(linear + ends[0])).float()
            gradients = torch.autograd.grad(outputs, along, pull, materialize_grads=True)
            slopes = [slope + gradient.sum(0) for slope, gradient in zip(slopes, gradients, strict=True)]
        assert ends is not None
        of_summaries, of_tokens = ((slope * one).double().numpy() for slope, one in zip(slopes, inputs, strict=True))
        return ends[1], ends[0], of_summaries, of_tokens


def _through(link: Link, shares: Shares) -> Shares:
    is_level = abs(shares.score - shares.baseline) < 1e-6  # The slope is then taken just beside the baseline.
    other_end = np.where(is_level, shares.baseline + 1e-6, shares.score)
    baseline, score, other = link(torch.from_numpy(np.stack([shares.baseline, shares.score, other_end]))).numpy()
    slope = (other - baseline) / (other_end - shares.baseline)
    return shares._replace(
        outputs=score[:, None],
        baseline=baseline,
        score=score,
        remainder=shares.remainder * slope,
        summaries=shares.summaries * slope[:, None],
        tokens=shares.tokens * slope[:, None, None],
    )


def _contrast(outputs: Doubles) -> Doubles:
    """Returns the score as weights on the outputs.

    With several classes it is the likeliest less the mean, since softmax ignores a common shift.
    """
    classes = outputs.shape[1]
    contrast: Doubles = (np.arange(classes) == outputs.argmax(1)[:, None]) - (classes > 1) / classes
    return contrast
