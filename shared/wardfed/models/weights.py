"""A network's weights as one flat vector, which is how sites share them."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from wardfed.digests import digest_of
from wardfed.errors import UserError
from wardfed.limits import MOST_PARAMETERS
from wardfed.modalities.ecg.danin import DaninReader
from wardfed.models.network import Network
from wardfed.privacy.randomness import keyed_uniforms
from wardfed.study.schema import Study


def parameter_count(study: Study) -> int:
    """Counted without allocating the network, so that one past the limit is refused quickly."""
    with torch.device("meta"):
        count = sum(parameter.numel() for parameter in Network(study).parameters())
    if count > MOST_PARAMETERS:
        raise UserError(
            f"The model has {count:,} parameters, and the limit is {MOST_PARAMETERS:,}. "
            "Lower model.width or model.layers."
        )
    return count


def initial_weights(study: Study) -> NDArray[np.float64]:
    """Drawn from the study's digest with exact arithmetic, since torch's generators differ between CPUs."""
    study_digest = study.digest
    parts = []
    for layer_name, layer in Network(study).named_modules():
        for name, parameter in layer.named_parameters(recurse=False):
            if name == "bias" or layer_name in (*Network.STARTS_AT_ZERO, *DaninReader.STARTS_AT_ZERO):
                parts.append(np.zeros(parameter.numel()))
            else:
                uniforms = keyed_uniforms(digest_of("weights", study_digest, layer_name), parameter.numel())
                parts.append((2 * uniforms - 1) / math.sqrt(parameter[0].numel()))
    return np.concatenate(parts)


def set_weights(network: Network, weights: NDArray[np.float64]) -> None:
    """Copied, since views of one vector would lack the alignment that a GPU's kernels favour."""
    parameters = list(network.parameters())
    parts = torch.from_numpy(weights).to(network.centre).split([parameter.numel() for parameter in parameters])
    for parameter, part in zip(parameters, parts, strict=True):
        parameter.detach().copy_(part.view_as(parameter))


def get_weights(network: nn.Module) -> NDArray[np.float64]:
    return nn.utils.parameters_to_vector(network.parameters()).detach().cpu().double().numpy()
