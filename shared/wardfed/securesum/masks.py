"""Pairwise masks. They hide a site's upload even from someone who holds the CKKS key."""

import hmac
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from wardfed.privacy.randomness import KeyedWords
from wardfed.securesum.limbs import carried

_BLOCKS_IN_CACHE = 4


def masked(
    blocks: NDArray[np.uint32], site: str, peer_secrets: Mapping[str, bytes], view_digest: bytes
) -> NDArray[np.uint32]:
    """Adds or subtracts one stream per peer, modulo 2^160. A peer with the same view does the opposite."""
    streams = {peer: KeyedWords(hmac.digest(secret, view_digest, "sha256")) for peer, secret in peer_secrets.items()}
    result = np.empty_like(blocks)
    for start in range(0, len(blocks), _BLOCKS_IN_CACHE):
        part = slice(start, start + _BLOCKS_IN_CACHE)
        sums = blocks[part].view(np.int32).astype(np.int64)
        mask = np.empty(sums.shape, dtype="<u4")
        for peer, stream in streams.items():
            (np.add if site < peer else np.subtract)(sums, stream.fill(mask), out=sums)
        result[part] = carried(sums)
    return result
