"""How much each question moves one person's risk, found by giving the model other answers to it.

An explanation's contributions count from an empty record, so that "yes" and "no" can both seem to lower a risk. They
also say nothing of a question that was left open.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from wardfed.explanation.values import Scale
from wardfed.study.variables import Static
from wardfed.tasks.task import Level
from wardfed_serving.questionnaire.questions import Use
from wardfed_serving.record import Record
from wardfed_serving.served_model import ServedModel

_WIDTHS = (-2, -1, 0, 1, 2)  # From the middle of normal.
_NEARLY_EVERYONE = 0.75  # An answer that is as common as this says nothing about one person.
_LEAST_SHARE = 1e-6  # Noise can leave no share to the only levels that the model scores.
_LEAST_RISK = 1e-3  # Moves below it, or as near to certainty, change nothing that is shown.

Values = Mapping[str, float | Level]


class Influence(NamedTuple):
    """How much one question moves one person's risk, in log-odds."""

    effect: float  # Of the answer, against the answers of the people that the model learnt from.
    reach: float  # From the lowest risk that any answer gives to the highest.
    reference: float | None = None  # For a number: their mean.
    stands_out: bool = False  # From the noise in the model, and from what nearly everyone answers.


def record_of(uses: Sequence[Use], values: Values) -> dict[str, object]:
    """Returns the values as a record in the prediction service's JSON form, each with the model's own unit."""
    units = {use.name: use.unit or None for use in uses}
    return {"values": {name: {"value": value, "unit": units[name]} for name, value in values.items()}}


def influences(model: ServedModel, uses: Sequence[Use], values: Values, risk: float) -> list[Influence]:
    """Returns the influence of each of `uses`, for a person with these values and this predicted risk."""
    tried = [_alternatives(model, use) for use in uses]
    changed = ({**values, use.name: other} for use, others in zip(uses, tried, strict=True) for other in others)
    scores = log_odds(model.probabilities([Record.checked(record_of(uses, one)) for one in changed]))
    found, own = [], float(log_odds(risk))
    for use, others, theirs in zip(uses, tried, np.split(scores, np.cumsum([*map(len, tried)])[:-1]), strict=True):
        scored = ~np.isnan(theirs)  # The model's rules may exclude an answer.
        reach = float(np.ptp([own, *theirs[scored]]))
        if use.name not in values or not scored.any():
            found.append(Influence(0, reach))
            continue
        if isinstance(use.variable, Static):
            first = int(scored.argmax())
            effect, reference, share = own - float(theirs[first]), float(others[first]), 0.0
        else:
            shares = np.maximum(model.effect_noise.shares(use.name), _LEAST_SHARE)
            effect, reference = own - float(np.average(theirs[scored], weights=shares[scored])), None
            share = shares[others.index(values[use.name])]
        is_clear = abs(effect) > model.effect_noise.least_effect(use.name, values[use.name])
        found.append(Influence(effect, reach, reference, is_clear and share < _NEARLY_EVERYONE))
    return found


def log_odds(risks: float | np.ndarray) -> np.ndarray:
    """Returns the logit of risks, which are first kept 0.1% away from 0 and 1."""
    within = np.clip(risks, _LEAST_RISK, 1 - _LEAST_RISK)
    return np.asarray(np.log(within / (1 - within)))


def _alternatives(model: ServedModel, use: Use) -> Sequence[float | Level]:
    """Returns the answers to try: every level, or a number's mean and then values across its supported range."""
    if not isinstance(number := use.variable, Static):
        return number.levels
    low, high = model.supported[use.name]
    values = [model.effect_noise.mean(use.name), *(Scale(number).reading(at * number.weight).value for at in _WIDTHS)]
    return [min(max(float(f"{value:.3g}"), low), high) for value in values]
