"""Tries a network that wardfed did not write on invented patients, before any budget is spent on it.

Clipping bounds a patient's weight only if their output and gradient depend on no other patient. The trial finds honest
mistakes against that. It is no defence against code that is written to deceive, which is why a site must allow it.
"""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from wardfed.errors import UserError
from wardfed.models.inputs import summary_width, token_shape
from wardfed.models.network import Network
from wardfed.models.weights import initial_weights, set_weights
from wardfed.privacy.clipping import clipped_gradient_sum
from wardfed.study.schema import Study

_PATIENTS, _EXAMPLES = 7, 3
_TOLERANCE = 1e-3
_ADVICE = {
    nn.modules.batchnorm._BatchNorm: "batch normalisation mixes patients. Use LayerNorm or GroupNorm",
    nn.RNNBase: "torch's recurrent layers give no gradient for each patient. Use Linear layers, or opacus.layers.DPGRU "
    "or DPLSTM with batch_first=True",
    nn.MultiheadAttention: "torch's MultiheadAttention gives no gradient for each patient. Use Linear layers with "
    "scaled_dot_product_attention",
}

Inputs = list[Tensor]


@torch.inference_mode(False)
@torch.enable_grad()
def try_network(study: Study) -> None:
    """Raises UserError with the reason, unless the study's network can be trained privately."""
    with torch.random.fork_rng(devices=[]):
        try:
            fault = next(_faults(study), None)
        except UserError:
            raise
        except Exception as error:
            fault = f"it failed on invented patients, with {error!r}"
    if fault:
        raise UserError(f"The study cannot use {study.model.title}: {fault}.")


def _faults(study: Study) -> Iterator[str]:
    network, start = Network(study), initial_weights(study)
    yield from (advice for kind, advice in _ADVICE.items() if any(isinstance(one, kind) for one in network.modules()))
    if start.tobytes() != initial_weights(study).tobytes() or not _same(_tensors(network), _tensors(Network(study))):
        yield "it starts differently each time. Draw all random numbers from torch's default generator"

    random = torch.Generator().manual_seed(0)
    # Weights that start at zero would hide the layers before them.
    set_weights(network, start + 0.1 * torch.randn(len(start), generator=random).numpy())
    shapes, examples = ([summary_width(study)], token_shape(study)), min(_EXAMPLES, study.task.examples_per_patient)
    inputs = [torch.randn(_PATIENTS, examples, *shape, generator=random) for shape in shapes]
    before = _tensors(network)
    for is_training in (True, False):
        with torch.set_grad_enabled(is_training):
            yield from _leaks(network, inputs)
    if not _same(before, _tensors(network)):
        yield "it keeps statistics of the patients whom it has seen, and so mixes them"
    if not _is_clipped_rightly(network, inputs):
        yield (
            "its gradients cannot be told apart by patient. Every layer with weights must be called as a module, on "
            "inputs that have the examples on their first axis"
        )


def _leaks(network: Network, inputs: Inputs) -> Iterator[str]:
    usual = _outputs(network, inputs)
    if not usual.isfinite().all():
        yield "its output is not finite"
    if not torch.equal(usual, _outputs(network, inputs)):
        yield "its output depends on earlier calls, or on random numbers that are not from torch's default generator"
    for factor in (0, -1, 30):
        for patient in (0, _PATIENTS // 2, _PATIENTS - 1):
            others = torch.arange(_PATIENTS) != patient
            if not torch.equal(usual[others], _outputs(network, _scaled(inputs, (patient,), factor))[others]):
                yield "it mixes patients: one patient's input changes another's output"
        if not torch.equal(usual[:, :-1], _outputs(network, _scaled(inputs, (slice(None), -1), factor))[:, :-1]):
            yield "it looks ahead: a later hour or example changes the output for an earlier one"


def _is_clipped_rightly(network: Network, inputs: Inputs) -> bool:
    """Compares the clipped sum with a loop that takes each patient's gradient from autograd."""

    def losses() -> Tensor:
        return _outputs(network, inputs).sum((1, 2))

    parameters = list(network.parameters())
    own = (torch.autograd.grad(loss, parameters, retain_graph=True, materialize_grads=True) for loss in losses())
    rows = torch.stack([torch.cat([part.flatten() for part in parts]) for parts in own]).double()
    norms = rows.norm(dim=1, keepdim=True)
    clip_norm, sizes = float(norms.min()) / 2, [parameter.numel() for parameter in parameters]
    clipped = rows * clip_norm / norms
    errors = (clipped_gradient_sum(network, losses, clip_norm) - clipped.sum(0)).split(sizes)
    # Each parameter is judged by its own size, since the linear path's gradient could drown a small layer's.
    return all(
        error.norm() <= _TOLERANCE * (part.norm() + _TOLERANCE * clip_norm)
        for error, part in zip(errors, clipped.split(sizes, 1), strict=True)
    )


def _outputs(network: Network, inputs: Inputs) -> Tensor:
    """Dropout draws the same each time."""
    torch.default_generator.manual_seed(0)
    outputs: Tensor = network(*inputs, with_trees=False)
    return outputs


def _scaled(inputs: Inputs, part: tuple[int | slice, ...], factor: float) -> Inputs:
    changed = [one.clone() for one in inputs]
    for one in changed:
        one[part] *= factor
    return changed


def _tensors(network: Network) -> list[Tensor]:
    assert network.backbone is not None
    return [one.detach().clone() for one in (*network.backbone.parameters(), *network.backbone.buffers())]


def _same(some: list[Tensor], others: list[Tensor]) -> bool:
    return len(some) == len(others) and all(map(torch.equal, some, others))
