"""A network's weights as one flat vector, which is how sites share them."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from wardfed.errors import UserError
from wardfed.limits import MOST_PARAMETERS
from wardfed.models.inputs import summary_width
from wardfed.models.network import Network
from wardfed.study.schema import Study


def parameter_count(study: Study) -> int:
    """Returns the number of weights in the study's network, or raises UserError if it is past the limit.

    They are counted without allocating the network, so that the refusal is quick.
    """
    with torch.device("meta"):
        count = sum(parameter.numel() for parameter in Network(study).parameters())
    if count > MOST_PARAMETERS:
        raise UserError(
            f"The model has {count:,} parameters, and the limit is {MOST_PARAMETERS:,}. "
            "Make it narrower, or give it fewer layers."
        )
    return count


def initial_weights(study: Study) -> NDArray[np.float64]:
    """Returns the weights that all sites start from.

    The linear path and the head start at zero, so that the backbone adds nothing until it has learnt something.
    """
    network = Network(study)
    wide, head = (np.zeros(len(get_weights(layer)) if layer else 0) for layer in (network.wide, network.head))
    return np.concatenate([wide, network.backbone.initial_weights(study.digest) if network.backbone else [], head])


def intercepts_of(study: Study) -> slice:
    """Returns where the linear path's intercepts stand among the weights."""
    first = summary_width(study) * study.task.outputs
    return slice(first, first + study.task.outputs)


def set_weights(network: nn.Module, weights: NDArray[np.float64]) -> None:
    """Copies a flat vector into the network's parameters.

    Views of one vector would lack the alignment that a GPU's kernels favour.
    """
    parameters = list(network.parameters())
    parts = torch.from_numpy(weights).to(parameters[0]).split([parameter.numel() for parameter in parameters])
    for parameter, part in zip(parameters, parts, strict=True):
        parameter.detach().copy_(part.view_as(parameter))


def get_weights(network: nn.Module) -> NDArray[np.float64]:
    """Returns a copy of the network's parameters as one flat float64 vector."""
    return nn.utils.parameters_to_vector(network.parameters()).detach().cpu().double().numpy()
