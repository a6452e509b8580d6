"""DANIN: a transformer over a beat's signal and one over its spectrogram, fused, and judged by fuzzy rules.

The rules are Takagi and Sugeno's. Each one's condition is on measures that have names, and its conclusion is linear
in the fused features. Those conclusions are the weights of the network's `head`.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn

from wardfed.backbone import Backbone
from wardfed.modalities.ecg.measures import MEASURES, RULES, TERMS
from wardfed.modalities.ecg.settings import PATCHES, SAMPLES, TRACES, Danin
from wardfed.models.backbones.layers import Positions, TransformerLayer
from wardfed.privacy.randomness import fresh_uniforms, gaussian_noise
from wardfed.study.model import AttentionModel

_HOP = SAMPLES // PATCHES
_FREQUENCIES = 8  # Up to 39 Hz, above which an ECG is mostly noise.
_LEADS = len(TRACES) // 2
_GAIN = 2.0  # Most of a trace is near zero, and the positions would drown it.


class Spectrogram(nn.Module):
    """Each lead's short-time Fourier transform, under Hann windows that overlap by half."""

    waves: Tensor

    def __init__(self) -> None:
        super().__init__()
        # One product with a fixed table, which takes less time than an FFT of frames this short.
        times = np.arange(SAMPLES)[:, None, None] - (_HOP * np.arange(PATCHES)[:, None] - _HOP // 2)
        window = np.sin(np.pi * times.clip(0, 2 * _HOP) / (2 * _HOP)) ** 2
        angles = np.pi * times * np.arange(_FREQUENCIES) / _HOP
        waves = np.stack([window * np.cos(angles), window * np.sin(angles)], 1).reshape(SAMPLES, -1)
        self.register_buffer("waves", torch.from_numpy(waves).float(), persistent=False)

    def forward(self, leads: Tensor) -> Tensor:
        """Turns … × leads × samples into log power, as … × frames × (leads × frequencies)."""
        real, imaginary = (leads @ self.waves).chunk(2, -1)
        return _as_tokens((real.square() + imaginary.square() + 0.1).log() / 4)


class Branch(nn.Sequential):
    """A transformer over a beat's patches, whose outputs are flattened into one vector."""

    def __init__(self, inputs: int, model: AttentionModel) -> None:
        layers = (TransformerLayer(model, causal=False) for _ in range(model.layers))
        super().__init__(nn.Linear(inputs, model.width), Positions(PATCHES, model.width), *layers, nn.Flatten(-2))


class Memberships(nn.Module):
    """How far each term of a measure holds: Gaussians of one width, which are made to add up to 1.

    Training moves a centre by under a quarter of the way to the next, so that a term goes on meaning what it says.
    """

    centres: Tensor

    def __init__(self, name: str) -> None:
        super().__init__()
        centres = [MEASURES[name].feature(reading) for reading in TERMS[name].values()]
        self._column, self._gap = list(MEASURES).index(name), float(np.diff(centres).min())
        self.register_buffer("centres", torch.tensor(centres), persistent=False)
        # A layer on a constant, so that the fast clipping covers these weights too.
        self.tuning = nn.Linear(1, len(centres) + 1, bias=False)

    def forward(self, summaries: Tensor) -> Tensor:
        """Returns the membership of each of the measure's terms, for each beat."""
        value = summaries[..., self._column, None]
        tuning = self.tuning(torch.ones_like(value)).tanh()
        centres, width = self.centres + self._gap / 4 * tuning[..., 1:], self._gap / 3 * (tuning[..., :1] / 2).exp()
        return torch.softmax(((value - centres) / width).square() / -2, -1)


class DaninBackbone(Backbone):
    """Fuses a beat's waveform and measures into `fusion` features, and weighs them by each rule's strength."""

    stored_prefix = "reader."
    reads_raw_summaries = True

    def __init__(self, model: AttentionModel, fusion: int, settings: Danin) -> None:
        super().__init__()
        self._settings, self.width = settings, len(RULES) * (fusion + 1)
        self.signal = Branch(len(TRACES) * _HOP, model)
        self.spectrogram = Spectrogram()
        self.spectrum = Branch(_LEADS * _FREQUENCIES, model)
        self.fusion = nn.Linear(2 * PATCHES * model.width + len(MEASURES), fusion)
        self.memberships = nn.ModuleList(map(Memberships, TERMS))

    def forward(self, summaries: Tensor, tokens: Tensor) -> Tensor:
        """Returns, for each rule, its strength times a constant and times each fused feature."""
        traces = _GAIN * tokens
        branches = self.signal(_as_tokens(traces)), self.spectrum(self.spectrogram(traces[..., ::2, :]))
        fused = self._fused(torch.cat(branches, -1), summaries)
        return _products(self.strengths(summaries), nn.functional.pad(fused, (1, 0), value=1.0))

    def starts_at_zero(self, layer_name: str) -> bool:
        return layer_name.endswith(".tuning")

    def _fused(self, waveform: Tensor, measures: Tensor) -> Tensor:
        """Fuses waveform and measures.

        The waveform tells whose heart it is, which is no help with a new one. So the measures must do alone too.
        """
        settings = self._settings

        def fuse(waveform: Tensor, measures: Tensor, kept: Tensor | float = 1.0) -> Tensor:
            return torch.relu(self.fusion(torch.cat([waveform, measures], -1) * kept))

        if self.training and torch.is_grad_enabled():
            # One beat more shifts the draws of all later ones, which is harmless only if nobody can guess them.
            shape = *measures.shape[:-1], 1 + self.fusion.in_features
            draws = torch.from_numpy(fresh_uniforms(math.prod(shape))).view(shape).to(measures)
            jitter = torch.from_numpy(gaussian_noise(settings.jitter, measures.numel())).view_as(measures).to(measures)
            kept = (draws[..., 1:] >= settings.dropout) / (1 - settings.dropout)
            return fuse(waveform * (draws[..., :1] >= settings.branch_dropout), measures + jitter, kept)
        with_waveform, without = fuse(waveform, measures), fuse(torch.zeros_like(waveform), measures)
        return with_waveform + settings.branch_dropout * (without - with_waveform)

    def strengths(self, summaries: Tensor) -> Tensor:
        """Returns the strength of each of `RULES`: the product of its terms' memberships. They add up to 1."""
        strengths, *others = (memberships(summaries) for memberships in self.memberships)
        for other in others:
            strengths = _products(strengths, other)
        result: Tensor = strengths
        return result


def _as_tokens(traces: Tensor) -> Tensor:
    """Cuts traces into tokens, each of which holds one stretch of time from every trace."""
    return torch.unflatten(traces, -1, (PATCHES, -1)).transpose(-2, -3).flatten(-2)


def _products(one: Tensor, other: Tensor) -> Tensor:
    return (one[..., :, None] * other[..., None, :]).flatten(-2)
