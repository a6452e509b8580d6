"""Fits a package's plain `nn.Module` to the `Backbone` interface."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from wardfed.backbone import Backbone
from wardfed.errors import UserError
from wardfed.models.backbones.packaged.installed import network_class
from wardfed.models.backbones.packaged.shapes import Shapes
from wardfed.study.model import Pin

# CPUs differ in a float64's last bits. Rounded to so few, about one weight in 10^10 comes out different.
_STARTING_BITS, _LEAST_EXPONENT = 11, -20
_SAVED_PER_ACTIVATION = 8  # The built-in backbones count about one of so many values that training keeps.


class PackagedBackbone(Backbone):
    """The package's network maps examples × summaries and examples × tokens × token width to examples × `width`.

    In an hourly task it maps patients × hours × summaries and patients × hours × token width to the same × `width`.
    """

    def __init__(self, pin: Pin, shapes: Shapes, settings: Mapping[str, object]) -> None:
        super().__init__()
        self._pin, self._shapes, self._settings = pin, shapes, settings
        self.network = self._built()
        width = getattr(self.network, "width", None)
        if not (isinstance(width, int) and width > 0 and list(self.network.parameters())):
            raise UserError(f"The network {pin.name} needs weights to train, and `width`: the number of its outputs.")
        self.width, self._takes_whole_window = width, False

    def forward(self, summaries: Tensor, tokens: Tensor | None) -> Tensor:
        is_training = torch.is_grad_enabled() and next(self.network.parameters()).requires_grad
        if self.network.training != is_training:
            self.network.train(is_training)
        examples = summaries.shape[:-1]
        if tokens is None:  # An exported graph takes none if they are empty.
            tokens = summaries.new_zeros(*examples, 1 if self._shapes.hourly else self._shapes.tokens, 0)
        if not self._shapes.hourly:
            return self._features(summaries.flatten(0, -2), tokens.flatten(0, -3)).reshape(*examples, self.width)
        if not self._takes_whole_window and examples[1] <= self._shapes.tokens:
            return self._features(summaries, tokens.squeeze(-2))
        # Hours beyond the window are padding, and no hour sees a later one. So it may be cut off, or added.
        inputs = (_with_hours(one, self._shapes.tokens) for one in (summaries, tokens.squeeze(-2)))
        return _with_hours(self._features(*inputs), examples[1])

    def _features(self, summaries: Tensor, tokens: Tensor) -> Tensor:
        features: Tensor = self.network(summaries, tokens)
        if features.shape != (expected := (*summaries.shape[:-1], self.width)):
            raise ValueError(f"its output has the shape {tuple(features.shape)}, and not {expected}")
        return features

    def initial_weights(self, seed: bytes) -> NDArray[np.float64]:
        """The network's own initialisation is run in float64 and rounded, which gives every site the same bits."""
        with _default_dtype(torch.float64):
            parameters = list(self._built().parameters())
        if any(parameter.dtype != torch.float64 for parameter in parameters):
            raise UserError(f"The network {self._pin.name} names a dtype for its weights. Leave that to the default.")
        weights = nn.utils.parameters_to_vector(parameters).detach().numpy()
        steps = np.ldexp(1.0, np.frexp(weights)[1].clip(_LEAST_EXPONENT) - _STARTING_BITS)
        rounded: NDArray[np.float64] = np.rint(weights / steps) * steps + 0.0  # No negative zero.
        return rounded

    def prepare_for_export(self) -> None:
        self.network.eval()
        if prepare := getattr(self.network, "prepare_for_export", None):
            prepare()
        else:  # A loop over the hours is unrolled, and so holds for one number of them.
            self._takes_whole_window = True

    def _built(self) -> nn.Module:
        """It is always built from one seed, so that what is random and not trained is the same wherever it runs."""
        construct = network_class(self._pin)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            try:
                network = construct(**self._shapes._asdict(), **self._settings)
            except Exception as error:
                raise UserError(f"The network {self._pin.name} cannot be built for this study: {error!r}") from error
        if not isinstance(network, nn.Module):
            raise UserError(f"The network {self._pin.name} is not a torch.nn.Module.")
        for layer in network.modules():
            _store_only_trained(layer)
            if getattr(layer, "inplace", False):  # Clipping reads the gradient of the value that it would overwrite.
                setattr(layer, "inplace", False)  # noqa: B010
        return network


def _with_hours(values: Tensor, hours: int) -> Tensor:
    return nn.functional.pad(values, (0, 0, 0, hours - values.shape[1]))


def _store_only_trained(layer: nn.Module) -> None:
    """Buffers and frozen weights come from the package. Their last bits could differ between the sites' models."""
    fixed: dict[str, Tensor] = dict(layer.named_buffers(recurse=False))
    fixed |= {name: one.detach() for name, one in layer.named_parameters(recurse=False) if not one.requires_grad}
    for name, tensor in fixed.items():
        delattr(layer, name)
        layer.register_buffer(name, tensor, persistent=False)


@contextmanager
def _default_dtype(dtype: torch.dtype) -> Iterator[None]:
    usual = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(usual)


@lru_cache(32)
@torch.inference_mode(False)
@torch.enable_grad()
def sizes_of(pin: Pin, shapes: Shapes, settings: str) -> tuple[int, int]:
    """Returns the activations of one example, as measured on blank ones, and the number of parameters."""
    backbone, hours = PackagedBackbone(pin, shapes, json.loads(settings)), shapes.tokens if shapes.hourly else 1
    inputs = [shapes.summaries], [1 if shapes.hourly else shapes.tokens, shapes.token_width]

    def saved_for(patients: int) -> int:
        sizes: list[int] = []
        with torch.autograd.graph.saved_tensors_hooks(lambda saved: sizes.append(saved.numel()), torch.empty):
            backbone(*(torch.zeros(patients, hours, *own) for own in inputs))
        return sum(sizes)

    activations = (saved_for(3) - saved_for(2)) // (hours * _SAVED_PER_ACTIVATION)
    return max(1, activations), sum(parameter.numel() for parameter in backbone.parameters())
