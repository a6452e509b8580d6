"""The values of each static number for which a model has seen patients, as far as its private statistics tell."""

import math
from collections.abc import Callable

from wardfed.models.saved import TrainedModel
from wardfed.models.scaling import public_scales
from wardfed.study.variables import MOST_WIDTHS, Static

_DEVIATIONS = 3
_DIGITS = 2
_NEAR = 0.125  # In widths, and half a bin. An end so near the plausible one cannot be told from it.


def supported_ranges(model: TrainedModel) -> dict[str, tuple[float, float]]:
    """For each static number, the lowest and the highest value in its unit, within its plausible range.

    They come from `variables.supported_ranges`. Without it, private scales give a rougher range. An end of which
    nothing is known is that of the plausible range.
    """
    variables = model.study.variables
    in_widths = _in_widths(model)[len(variables.series) :]
    return {name: _in_unit(one, *ends) for (name, one), ends in zip(variables.static.items(), in_widths, strict=True)}


def _in_widths(model: TrainedModel) -> list[tuple[float, float]]:
    network, variables = model.scorer, model.study.variables
    if network.ranges is not None:
        return [(low, high) for low, high in network.ranges.tolist()]
    found, public = network.scaling.scales.view(2, -1).T.tolist(), public_scales(model.study).reshape(2, -1).T.tolist()
    below, above = (-_DEVIATIONS, _DEVIATIONS) if variables.scaling == "z-score" else (0, 1)
    return [
        (-MOST_WIDTHS, MOST_WIDTHS) if [shift, spread] == stated else (shift + below * spread, shift + above * spread)
        for (shift, spread), stated in zip(found, public, strict=True)
    ]


def _in_unit(number: Static, low: float, high: float) -> tuple[float, float]:
    """Rounded outwards. A feature's last value stands for all beyond it, so an end that lies there is open."""
    least, most = number.plausible
    if low > -MOST_WIDTHS and number.unscaled(low - _NEAR) > least:
        least = min(_rounded(number.unscaled(low), number, math.floor), most)
    if high < MOST_WIDTHS and number.unscaled(high + _NEAR) < most:
        most = max(_rounded(number.unscaled(high), number, math.ceil), least)
    return least, most


def _rounded(value: float, number: Static, rounding: Callable[[float], int]) -> float:
    """To two digits of the width of normal, or of the value itself on a logarithmic scale."""
    decimals = _DIGITS - 1 - math.floor(math.log10(value if number.log else number.reference[1]))
    return round(rounding(value * 10.0**decimals) / 10.0**decimals, decimals)
