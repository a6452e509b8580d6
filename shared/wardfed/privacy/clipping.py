"""Sums over patients in which no patient weighs more than a public norm."""

import math
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from wardfed.privacy.layer_gradients import RULES, PatientGradients, PerSampleGradient
from wardfed.privacy.precision import use_full_float32

# Runs the network on a batch and returns one loss per patient. Every layer must see patients on its
# first axis, each with one row or with equally many in a row, and must not mix them.
PatientLosses = Callable[[], Tensor]

# A parameter's gradients, and each patient's squared norm of them.
_Measured = tuple[PatientGradients, Tensor]

# Clipping slightly inside the bound leaves room for the usual rounding of a norm.
_INSIDE = 1 - 2.0**-18
# The most by which a gradient can still exceed its bound: a norm's longest float32 sum has 2,048 terms.
GRADIENT_ROUNDING = 1 + 2.0**-12


def clipped_row_sum(rows: NDArray[np.floating], clip_norm: float) -> NDArray[np.float64]:
    """Clips each patient's row to an L2 norm of `clip_norm`, and returns their sum."""
    return _clipped_sum([_measured(PerSampleGradient(torch.from_numpy(rows).double()))], clip_norm).numpy()


def clipped_gradient_sum(network: nn.Module, losses: PatientLosses, clip_norm: float) -> Tensor:
    """Returns the sum of the patients' clipped gradients, flat, in float64 and in the order of the parameters."""
    use_full_float32()
    gradients = _in_one_pass(network, losses) or _from_opacus(network, losses)
    return _clipped_sum([gradients[parameter] for parameter in network.parameters()], clip_norm)


def _measured(part: PatientGradients) -> _Measured:
    return part, part.squared_norms()


def _clipped_sum(parts: list[_Measured], clip_norm: float) -> Tensor:
    """Clips each patient over all the parts together, and returns the flat sum.

    A patient who is not finite gets no weight. Nothing here branches on that, since the time would show it.
    """
    norms = torch.stack([squared_norms for _, squared_norms in parts]).double().sum(0).sqrt()
    bound = clip_norm * _INSIDE
    weights = torch.ones_like(norms) if math.isinf(bound) else bound / norms.clamp(min=bound)
    weights = weights.where(norms.isfinite(), 0)
    return torch.cat([part.weighted_sum(weights) for part, _ in parts])


def _in_one_pass(network: nn.Module, losses: PatientLosses) -> dict[Tensor, _Measured] | None:
    """Returns the gradients from one backward pass, or None for a network that the rules do not cover."""
    layers = [layer for layer in network.modules() if list(layer.parameters(recurse=False))]
    owned = [parameter for layer in layers for parameter in layer.parameters(recurse=False)]
    if len(set(owned)) < len(owned) or any(type(layer) not in RULES for layer in layers):
        return None

    gradients: dict[Tensor, _Measured] = {}
    calls: Counter[nn.Module] = Counter()
    passed: dict[nn.Module, list[tuple[Tensor, Tensor]]] = defaultdict(list)
    first_outputs: list[Tensor] = []

    def gather(layer: nn.Module, inputs: Tensor, backprops: Tensor) -> None:
        """Each rule runs as its gradient passes by, while that is in the cache, and need not keep it."""
        passed[layer].append((inputs, backprops))
        if len(passed[layer]) == calls[layer]:
            factors = (_as_tokens(part, patients) for part in zip(*passed.pop(layer), strict=True))
            found = RULES[type(layer)](layer, *factors)
            gradients.update((parameter, _measured(part)) for parameter, part in found)

    def watch(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        calls[layer] += 1
        if not inputs[0].requires_grad:
            first_outputs.append(output)
        output.register_hook(partial(gather, layer, inputs[0].detach()))

    hooks = [layer.register_forward_hook(watch) for layer in layers]
    try:
        of_patients = losses()
    finally:
        for hook in hooks:
            hook.remove()
    patients = len(of_patients)  # A hook that held the losses would keep their graph alive for good.
    # Reaching the first layers' outputs passes through all the others, and computes no weight gradient.
    torch.autograd.grad(of_patients.sum(), first_outputs, allow_unused=True)
    return gradients if len(gradients) == len(owned) else None


def _as_tokens(calls: Sequence[Tensor], patients: int) -> Tensor:
    """Returns patients × tokens × features. To a layer, a patient's examples and repeated calls are more tokens."""
    parts = [call.reshape(patients, -1, call.shape[-1]) for call in calls]
    return parts[0] if len(parts) == 1 else torch.cat(parts, 1)


def _from_opacus(network: nn.Module, losses: PatientLosses) -> dict[Tensor, _Measured]:
    from opacus import GradSampleModule  # It takes seconds to import, and most networks never need it.

    hooked = GradSampleModule(network, loss_reduction="sum")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Full backward hook is firing")  # The inputs need no gradient.
            (of_patients := losses()).sum().backward()
        rows = {one: one.grad_sample.reshape(len(of_patients), -1, one.numel()).sum(1) for one in hooked.parameters()}
        return {one: _measured(PerSampleGradient(own)) for one, own in rows.items()}
    finally:
        hooked.zero_grad(set_to_none=True)
        hooked.to_standard_module()
