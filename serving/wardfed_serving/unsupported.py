"""The numbers of a record that lie outside the range that its model learnt from."""

from collections.abc import Iterator, Mapping

from wardfed.explanation.values import Scale
from wardfed.models.inputs import Examples, FeatureLayout
from wardfed.study.schema import Study
from wardfed_serving.refusal import Problem

_ROUNDING = 1e-4  # Of a value that is read back from its feature, as a share of the range.


def unsupported(study: Study, supported: Mapping[str, tuple[float, float]], examples: Examples) -> Iterator[Problem]:
    """Yields a problem for each fixed number of the last example that lies outside its `supported` range.

    It reads the features, so that a bundle and a record, in any unit, are judged by what the model gets.
    """
    narrowed = [name for name, number in study.variables.static.items() if supported[name] != tuple(number.plausible)]
    if not (narrowed and len(examples)):
        return
    columns = FeatureLayout(study).static
    features, measured = (examples.summaries[-1, columns[kind]].tolist() for kind in ("first", "measured"))
    for (name, number), feature, is_measured in zip(study.variables.static.items(), features, measured, strict=True):
        if not (is_measured and name in narrowed):
            continue
        (low, high), (value, comparator) = supported[name], Scale(number).reading(feature)
        slack = _ROUNDING * (high - low)
        is_low = low > number.plausible[0] and (value < low - slack or comparator == "<=")
        is_high = high < number.plausible[1] and (value > high + slack or comparator == ">=")
        if is_low or is_high:
            ends = f"{low:g} to {high:g} {number.unit}".rstrip()
            yield Problem(variable=name, message=f"{name}: the value is outside {ends}, which the model learnt from.")
