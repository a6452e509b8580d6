"""The aggregator's whole part in the secure sum: adding ciphertexts, with no key."""

from collections.abc import Sequence
from typing import Any

from tenseal import sealapi

from wardfed.errors import Code, Refusal
from wardfed.securesum.ckks import context, seal_file


class EncryptedSum:
    """A running total, so that no upload has to be kept. After a refusal it must be thrown away."""

    def __init__(self) -> None:
        self._evaluator = sealapi.Evaluator(context())
        self._blocks: list[Any] = []

    def add(self, upload: Sequence[bytes]) -> None:
        """Every upload must have the same number of blocks."""
        with seal_file() as file:
            if not self._blocks:
                self._blocks = [file.load_ciphertext(block) for block in upload]
                return
            for total, block in zip(self._blocks, upload, strict=True):
                try:
                    self._evaluator.add_inplace(total, file.load_ciphertext(block))
                except RuntimeError:  # SEAL refuses a sum in which the encryption cancels out.
                    raise Refusal(Code.MALFORMED_MESSAGE) from None

    def to_blocks(self) -> list[bytes]:
        with seal_file() as file:
            return [file.dump(block) for block in self._blocks]
