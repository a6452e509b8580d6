"""Pairwise masks. They hide a site's upload even from someone who holds the CKKS key."""

import hmac
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from wardfed.privacy.randomness import keyed_words


def masked(
    words: NDArray[np.uint32], site: str, peer_secrets: Mapping[str, bytes], view_digest: bytes
) -> NDArray[np.uint32]:
    """Adds or subtracts one stream per peer, modulo 2^32. A peer with the same view does the opposite."""
    result = words.copy()
    for peer, secret in peer_secrets.items():
        stream = keyed_words(hmac.digest(secret, view_digest, "sha256"), words.size).reshape(words.shape)
        if site < peer:
            result += stream
        else:
            result -= stream
    return result
