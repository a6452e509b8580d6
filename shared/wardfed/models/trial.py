"""Tries a network that wardfed did not write on invented patients, before any budget is spent on it.

Clipping bounds a patient's weight only if their output and gradient depend on no other patient. The trial finds honest
mistakes against that. It is no defence against code that is written to deceive, which is why a site must allow it.
"""

from collections.abc import Iterator
from copy import deepcopy

import torch
from torch import Tensor, nn

from wardfed.backbone import Backbone
from wardfed.errors import UserError
from wardfed.models.inputs import summary_width, token_shape
from wardfed.models.weights import set_weights
from wardfed.privacy.clipping import clipped_gradient_sum
from wardfed.study.schema import Study

_PATIENTS, _EXAMPLES = 7, 5
_TOLERANCE = 1e-3
_ADVICE = {
    nn.modules.batchnorm._BatchNorm: "batch normalisation mixes patients. Use LayerNorm or GroupNorm",
    nn.RNNBase: "torch's recurrent layers give no gradient for each patient. Use Linear layers, or opacus.layers.DPGRU "
    "or DPLSTM with batch_first=True",
    nn.MultiheadAttention: "torch's MultiheadAttention gives no gradient for each patient. Use Linear layers with "
    "scaled_dot_product_attention",
}
_NOT_BY_PATIENT = (
    "its gradients cannot be told apart by patient. Call each layer with weights as a module, on inputs that have the "
    "examples on their first axis, as an Embedding's indices must too. Change no layer's output in place, as with +=. "
    "Put a bare nn.Parameter in a small module with one input"
)

Inputs = list[Tensor]


@torch.inference_mode(False)
@torch.enable_grad()
def try_network(study: Study) -> None:
    """Raises UserError with the reason, unless the study's backbone can be trained privately.

    The backbone is tried on its own. Within the whole network, the study's keys could scale its faults out of sight.
    """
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
    backbone, again = _built(study), _built(study)
    yield from (advice for kind, advice in _ADVICE.items() if any(isinstance(one, kind) for one in backbone.modules()))
    if not _same(_tensors(backbone), _tensors(again)):
        yield "it starts differently each time. Draw all random numbers from torch's default generator"

    random = torch.Generator().manual_seed(0)
    for parameter in backbone.parameters():  # Weights that start at zero would hide the layers before them.
        parameter.detach().add_(torch.randn(parameter.shape, generator=random), alpha=0.1)
    shapes, examples = ([summary_width(study)], token_shape(study)), min(_EXAMPLES, study.task.examples_per_patient)
    dense = [torch.randn(_PATIENTS, examples, *shape, generator=random) for shape in shapes]
    for is_training in (True, False):
        with torch.set_grad_enabled(is_training):
            for inputs in (dense, _sparse(dense)):
                yield from _leaks(backbone, inputs, dense)
    with torch.no_grad():
        alone = _features(deepcopy(backbone), [one[:1, :1] for one in dense])
        if not torch.allclose(alone, _features(deepcopy(backbone), dense)[:1, :1], _TOLERANCE, _TOLERANCE):
            yield "it mixes patients: one example alone gets another output than among others"
    yield from _clipping_faults(backbone, dense, torch.randn(backbone.width, generator=random))


def _built(study: Study) -> Backbone:
    backbone = study.model.backbone(study.task, study.variables, summary_width(study))
    assert backbone is not None
    set_weights(backbone, backbone.initial_weights(study.digest))
    return backbone


def _sparse(dense: Inputs) -> Inputs:
    """Returns inputs more like real ones, with flags, gaps, columns that nobody has, early ends and a blank patient."""
    summaries, tokens = (torch.where(one > 1, 1.0, one * (one < 0)) for one in dense)
    for one in (summaries, tokens):
        one[..., 1::3] = one[1] = 0
    tokens[:, :, tokens.shape[2] // 2 + 1 :] = tokens[:, tokens.shape[1] // 2 + 1 :] = 0
    return [summaries, tokens]


def _leaks(backbone: Backbone, inputs: Inputs, others: Inputs) -> Iterator[str]:
    """Each output comes from a fresh copy, so that a statistic that is kept from the first call shows too."""
    usual, used = _features(deepcopy(backbone), inputs), deepcopy(backbone)
    if not usual.isfinite().all():
        yield "its output is not finite"
    _features(used, [3 * one for one in others])
    if not (torch.equal(usual, _features(used, inputs)) and _same(_tensors(used), _tensors(backbone))):
        yield "it keeps statistics of the patients whom it has seen, or draws random numbers outside torch"

    def with_other(part: tuple[int | slice, ...], factor: float) -> Tensor:
        changed = [one.clone() for one in inputs]
        for one, other in zip(changed, others, strict=True):
            one[part] = factor * other[part]
        return _features(deepcopy(backbone), changed)

    # Chosen weights can make one patient's numbers overflow, which must not change how the rest are treated.
    for factor in (0, -1, 30, torch.nan):
        for patient in (0, _PATIENTS // 2, _PATIENTS - 1):
            rest = torch.arange(_PATIENTS) != patient
            if not torch.equal(usual[rest], with_other((patient,), factor)[rest]):
                yield "it mixes patients: one patient's input changes another's output"
    for factor in (0, -1, 30):
        if not torch.equal(usual[:, :-1], with_other((slice(None), -1), factor)[:, :-1]):
            yield "it looks ahead: a later hour or example changes the output for an earlier one"


def _clipping_faults(backbone: Backbone, inputs: Inputs, head: Tensor) -> Iterator[str]:
    """Compares the clipped sum with a loop that takes each patient's gradient from autograd."""

    def losses() -> Tensor:
        return (_features(backbone, inputs) @ head).sum(1)

    names, parameters = zip(*backbone.named_parameters(), strict=True)
    own = [torch.autograd.grad(loss, parameters, retain_graph=True, allow_unused=True) for loss in losses()]
    yield from (f"it never uses {name}. Remove that" for name, part in zip(names, own[0], strict=True) if part is None)
    rows = torch.stack([torch.cat([part.flatten() for part in parts]) for parts in own]).double()
    norms = rows.norm(dim=1, keepdim=True)
    clip_norm, sizes = float(norms.min()) / 2, [parameter.numel() for parameter in parameters]
    clipped = rows * clip_norm / norms
    try:
        errors = (clipped_gradient_sum(backbone, losses, clip_norm) - clipped.sum(0)).split(sizes)
    except Exception as error:
        yield f"{_NOT_BY_PATIENT}. Clipping failed with {error!r}"
        return
    for wrong, part in zip(errors, clipped.split(sizes, 1), strict=True):  # A large layer could drown a small one.
        if not wrong.norm() <= _TOLERANCE * (part.norm() + _TOLERANCE * clip_norm):
            yield _NOT_BY_PATIENT


def _features(backbone: Backbone, inputs: Inputs) -> Tensor:
    """Dropout draws the same each time."""
    torch.default_generator.manual_seed(0)
    features: Tensor = backbone(*inputs)
    return features


def _tensors(backbone: Backbone) -> list[Tensor]:
    return [*backbone.parameters(), *backbone.buffers()]


def _same(some: list[Tensor], others: list[Tensor]) -> bool:
    return len(some) == len(others) and all(map(torch.equal, some, others))
