"""What an exported graph takes. This needs no ONNX package."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wardfed.models.inputs import ELAPSED_HOURS, TOTALLED_SUMMARIES, Examples, FeatureLayout, token_width
from wardfed.study.schema import Study


class Feed(NamedTuple):
    """An exported graph's inputs by name, with the place of each example in its output."""

    inputs: dict[str, NDArray[np.float32]]
    places: tuple[NDArray[np.intp], ...]  # Indexes the graph's output, to give one prediction for each example.


def feed_of(study: Study, examples: Examples) -> Feed:
    """Arranges examples as the exported graph takes them.

    For an hourly task the batch is of patients, and the shorter stays are padded with zeros.
    """
    inputs = {"summaries": examples.summaries} | ({"tokens": examples.tokens} if token_width(study) else {})
    if not study.task.is_hourly:
        return Feed(inputs, (np.arange(len(examples)),))
    sizes = examples.sizes()
    places = np.repeat(np.arange(len(sizes)), sizes), examples.hours()
    padded = {name: np.zeros((len(sizes), sizes.max(), one.shape[-1]), np.float32) for name, one in inputs.items()}
    for name, one in inputs.items():
        padded[name][places] = one.reshape(len(examples), -1)
    return Feed(padded, places)


def column_names(study: Study) -> dict[str, list[str]]:
    """Returns the names of the columns along the last axis of each of the graph's inputs."""
    layout, variables = FeatureLayout(study), study.variables
    blocks: list[tuple[slice, Iterable[object], str]] = [
        *((block, variables.series, f"{{}}.{summary}") for summary, block in layout.series.items()),
        *((block, variables.static, f"{{}}.{summary}") for summary, block in layout.static.items()),
        *((block, variables.static[name].knots[1:], f"{name}.up_to.{{}}") for name, block in layout.knots.items()),
        (layout.totals, TOTALLED_SUMMARIES, "totals.{}"),
        *((layout.levels[name], one.levels, f"{name}={{}}") for name, one in variables.categories.items()),
        *(
            (layout.levels[name], [*one.vocabulary, *(f"bucket {at}" for at in range(one.buckets))], f"{name}={{}}")
            for name, one in variables.codes.items()
        ),
        (layout.embedding, range(layout.width), "notes.embedding.{}"),
        (layout.has_notes, ["present"], "notes.{}"),
        (layout.signal, variables.signal.summary_names if variables.signal else [], "{}"),
        (layout.elapsed, ELAPSED_HOURS[1:], "elapsed.up_to.{}"),
        (layout.earlier, ["examples"], "earlier.{}"),
        *((block, (1, 2), f"{name}.zero.{{}}") for name, block in layout.curves.items()),
    ]
    summaries = [""] * layout.width
    for block, parts, pattern in blocks:
        summaries[block] = [pattern.format(part) for part in list(parts)[: block.stop - block.start]]
    tokens = [f"{name}.{part}" for part in ("mean", "measured") for name in variables.series]
    if variables.signal:
        tokens = variables.signal.token_names
    return {"summaries": summaries} | ({"tokens": tokens} if token_width(study) else {})
