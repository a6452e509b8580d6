"""Faults for the audit to catch. Each is patched in from here, so the product has no switch that weakens it."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import Any
from unittest.mock import patch

import numpy as np

from wardfed.learning import in_process, local
from wardfed.learning.passes import Passes
from wardfed.models.inputs import Examples
from wardfed.privacy.clipping import clipped_gradient_sum
from wardfed.privacy.randomness import gaussian_noise
from wardfed.securesum.quantizer import NoisyQuantizer

NONE = "none"
QUARTER = "noise cut to a quarter"
NO_CLIPPING = "gradients not clipped"
NO_SAMPLING = "everyone in every batch"
BY_STAY = "each stay taken for a patient"
NO_COLLUDER = "shares sized without the colluder"
NO_PADDING = "no blank slots and no waiting"
KNOWN_HOLDOUT = "the attacker chooses who is held out"


def _quarter_noise() -> ExitStack:
    patches = ExitStack()
    for module in ("securesum.quantizer", "privacy.optimizer"):
        target = f"wardfed.{module}.gaussian_noise"
        patches.enter_context(patch(target, lambda deviation, count: gaussian_noise(deviation / 4, count)))
    return patches


def _no_padding() -> ExitStack:
    patches = ExitStack()
    patches.enter_context(patch.object(Passes, "of", lambda passes, patients, _: passes._batches.of(patients)))
    patches.enter_context(patch.object(Passes, "rehearsed_seconds", lambda *_: 0.0))
    patches.enter_context(patch("wardfed_client.pacing.sleep", lambda _: None))
    return patches


def _chosen_holdout() -> AbstractContextManager[Any]:
    """As if the key were public, so that a study could aim at a patient whom it holds out."""
    return patch.object(in_process, "split", lambda examples, *_: (examples.take(np.zeros(0, np.intp)), examples))


def _shares_for_all() -> AbstractContextManager[Any]:
    for_roster = NoisyQuantizer.for_roster
    return patch.object(NoisyQuantizer, "for_roster", lambda **sizes: for_roster(**sizes | {"colluders": 0}))


FAULTS: dict[str, Callable[[], AbstractContextManager[Any]]] = {
    NONE: nullcontext,
    QUARTER: _quarter_noise,
    NO_CLIPPING: lambda: patch.object(
        local, "clipped_gradient_sum", lambda network, losses, _: clipped_gradient_sum(network, losses, math.inf)
    ),
    BY_STAY: lambda: patch.object(Examples, "starts", lambda rows: np.arange(len(rows))),
    NO_SAMPLING: lambda: patch.object(local, "poisson_sample", lambda patients, _: np.arange(patients)),
    NO_COLLUDER: _shares_for_all,
    NO_PADDING: _no_padding,
    KNOWN_HOLDOUT: _chosen_holdout,
}
