"""One site's patients, and the clipped gradients that algorithms ask of them."""

from functools import partial

import torch
from torch import Tensor, nn

from wardfed.errors import UserError
from wardfed.models.inputs import Examples
from wardfed.models.wide_transformer import WideTransformer
from wardfed.privacy.clipping import clipped_gradient_sum
from wardfed.privacy.randomness import poisson_sample
from wardfed.study.schema import Study

# Patients per pass are capped by this many activations in one layer, whatever the sampled batch.
_ACTIVATIONS_PER_PASS = {"cpu": 2**18, "cuda": 2**23}


def choose_device(wanted: str) -> torch.device:
    if wanted == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if wanted == "cuda" and not torch.cuda.is_available():
        raise UserError('device = "cuda", but torch finds no GPU. Check the driver, or set device = "auto".')
    return torch.device(wanted)


def _keep_freed_memory() -> None:
    """Freeing one large block raises glibc's threshold for returning memory (see mallopt(3)).

    Without it, every pass faults its buffers in anew, which takes a third of the time.
    """
    torch.empty(31 * 2**20, dtype=torch.uint8)


class LocalData:
    def __init__(self, study: Study, examples: Examples, device: torch.device) -> None:
        _keep_freed_memory()
        self.examples = examples.labelled()
        self.network = WideTransformer(study).to(device)
        self.noisy_count = 1.0  # Set by `fedavg`, from a charged release.
        self.optimizer: torch.optim.Optimizer | None = None  # Kept by `fedavg` between rounds.
        self._device = device
        self._summaries, self._tokens, self._labels = (
            torch.from_numpy(part).to(device)
            for part in (self.examples.summaries, self.examples.tokens, self.examples.labels)
        )
        self._per_pass = max(1, _ACTIVATIONS_PER_PASS[device.type] // (study.task.tokens * study.model.width))

    def sampled_gradient_sum(self, sample_rate: float, clip_norm: float) -> Tensor:
        """The clipped sum, in float64, over a fresh Poisson sample. An empty sample gives zeros."""
        batch = torch.from_numpy(poisson_sample(len(self.examples), sample_rate)).to(self._device)
        size = sum(parameter.numel() for parameter in self.network.parameters())
        total = torch.zeros(size, dtype=torch.float64, device=self._device)
        for start in range(0, len(batch), self._per_pass):
            losses = partial(self.losses, batch[start : start + self._per_pass])
            total += clipped_gradient_sum(self.network, losses, clip_norm)
        return total

    def losses(self, patients: Tensor) -> Tensor:
        logits = self.network(self._summaries.index_select(0, patients), self._tokens.index_select(0, patients))
        return nn.functional.binary_cross_entropy_with_logits(logits, self._labels[patients], reduction="none")
