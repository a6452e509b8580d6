"""Check slots. SEAL opens a wrong sum to garbage without any error, so every block carries its own test.

The checks are keyed linear functions of the block, so they add up with it. They fail when masks do not
cancel, when a block is missing, repeated or moved, and when someone without the key adds to a value.
"""

import numpy as np
from numpy.typing import NDArray

from wardfed.errors import Code, Refusal
from wardfed.privacy.randomness import keyed_words
from wardfed.securesum.ckks import BLOCK_WORDS

# A change to the top bit of a value slips past one word half of the time.
CHECK_WORDS = 32
VALUES_PER_BLOCK = BLOCK_WORDS - CHECK_WORDS


def block_count(length: int) -> int:
    """Returns the number of ciphertexts that a vector of this length needs."""
    return -(-length // VALUES_PER_BLOCK)


def with_checks(values: NDArray[np.int32], key: bytes, *, add_offsets: bool) -> NDArray[np.uint32]:
    """Returns the values as blocks, each ending in its checks, which lie where words may wrap.

    Exactly one site of a roster must add the offsets.
    """
    blocks = np.zeros((block_count(len(values)), BLOCK_WORDS), dtype=np.uint32)
    rows, words = blocks[:, :VALUES_PER_BLOCK], values.view(np.uint32)
    for row, start in zip(rows, range(0, len(words), VALUES_PER_BLOCK), strict=True):
        row[: len(words) - start] = words[start : start + VALUES_PER_BLOCK]
    blocks[:, VALUES_PER_BLOCK:] = _checks(rows, key, add_offsets)
    return blocks


def verified(blocks: NDArray[np.uint32], key: bytes, length: int) -> NDArray[np.int32]:
    """Returns the first `length` values of a decrypted total. Raises Refusal if any block fails its checks."""
    rows, checks = blocks[:, :VALUES_PER_BLOCK], blocks[:, VALUES_PER_BLOCK:]
    if not np.array_equal(checks, _checks(rows, key, add_offsets=True)):
        raise Refusal(Code.FAILED_CHECK)
    return rows.ravel()[:length].view(np.int32)


def _checks(rows: NDArray[np.uint32], key: bytes, add_offsets: bool) -> NDArray[np.uint32]:
    stream = keyed_words(key, CHECK_WORDS * (VALUES_PER_BLOCK + len(rows))).reshape(CHECK_WORDS, -1)
    checks: NDArray[np.uint32] = np.einsum("bv,cv->bc", rows, stream[:, :VALUES_PER_BLOCK])
    return checks + stream[:, VALUES_PER_BLOCK:].T if add_offsets else checks
