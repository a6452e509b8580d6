"""The values of each static number for which a model has seen patients, as far as its private statistics tell."""

import math
from collections.abc import Callable

from wardfed.limits import MOST_WIDTHS
from wardfed.models.scaling import public_scales
from wardfed.results.model import TrainedModel
from wardfed.study.variables import Number

_DEVIATIONS = 3
_DIGITS = 2
_OPEN = -MOST_WIDTHS, MOST_WIDTHS
_NORMAL = 0.5  # The end of normal, in widths.
# A histogram cannot tell ends apart that lie so near each other, in widths: the wider of the two then counts.
_TO_NORMAL, _TO_PLAUSIBLE = 0.25, 0.125


def supported_ranges(model: TrainedModel) -> dict[str, tuple[float, float]]:
    """Returns each static number's lowest and highest supported value, in its unit and within its plausible range.

    They come from `variables.supported_ranges`. Without it, private scales give a rougher range. An end of which
    nothing is known is that of the plausible range.
    """
    network, variables = model.scorer, model.study.variables
    if network.ranges is None:
        found = network.scaling.scales.view(2, -1).T.tolist()
        public = public_scales(model.study).reshape(2, -1).T.tolist()
        in_widths = [
            _from_scale(number, scale, variables.scaling)
            if variables.statistics == "private" and scale != stated
            else _OPEN
            for number, scale, stated in zip(variables.numbers, found, public, strict=True)
        ]
    else:
        in_widths = network.ranges.tolist()
    of_static = zip(variables.static.items(), in_widths[len(variables.series) :], strict=True)
    return {name: _in_unit(number, *ends) for (name, number), ends in of_static}


def _from_scale(number: Number, scale: list[float], scaling: str) -> tuple[float, float]:
    """Returns the range, in widths, that a number's private scale suggests.

    A number that is piled up at one plausible end has a long tail, of which its deviation tells nothing.
    """
    shift, spread = scale
    if scaling == "min-max":
        return shift, shift + spread
    least, most = number.plausible
    if number.unscaled(shift - spread) < least or number.unscaled(shift + spread) > most:
        return _OPEN
    return shift - _DEVIATIONS * spread, shift + _DEVIATIONS * spread


def _in_unit(number: Number, low: float, high: float) -> tuple[float, float]:
    """Converts a range from widths to the number's unit, and rounds it outwards.

    A feature's last value stands for all beyond it, so an end that lies there is open.
    """
    least, most = number.plausible
    low = -_NORMAL if -_NORMAL < low < _TO_NORMAL - _NORMAL else low
    high = _NORMAL if _NORMAL - _TO_NORMAL < high < _NORMAL else high
    if low > -MOST_WIDTHS and number.unscaled(low - _TO_PLAUSIBLE) > least:
        least = min(_rounded(number.unscaled(low), number, math.floor), most)
    if high < MOST_WIDTHS and number.unscaled(high + _TO_PLAUSIBLE) < most:
        most = max(_rounded(number.unscaled(high), number, math.ceil), least)
    return least, most


def _rounded(value: float, number: Number, rounding: Callable[[float], int]) -> float:
    """Rounds to two digits of the width of normal, or of the value itself on a logarithmic scale."""
    decimals = _DIGITS - 1 - math.floor(math.log10(value if number.log else number.reference[1]))
    return round(rounding(round(value * 10.0**decimals, 6)) / 10.0**decimals, decimals)
