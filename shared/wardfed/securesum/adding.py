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

    def add(self, blocks: Sequence[bytes], first: int = 0) -> None:
        """Adds one site's ciphertexts to the total. A malformed one raises Refusal.

        An upload may come in parts, in order. `first` is the number of its blocks that came before.
        """
        with seal_file() as file:
            for index, block in enumerate(map(file.load_ciphertext, blocks), first):
                if index == len(self._blocks):
                    self._blocks.append(block)
                    continue
                try:
                    self._evaluator.add_inplace(self._blocks[index], block)
                except RuntimeError:  # SEAL refuses a sum in which the encryption cancels out.
                    raise Refusal(Code.MALFORMED_MESSAGE) from None

    def to_blocks(self) -> list[bytes]:
        """Returns the encrypted total, in the form in which it is sent to the sites."""
        with seal_file() as file:
            return [file.dump_ciphertext(block) for block in self._blocks]
