"""Randomness from AES-CTR. Noise and sampling take a fresh key from the system; no seed reaches them."""

import secrets

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray
from scipy.special import ndtri

# The inverse CDF of the smallest uniform, 2^-53, is -8.21.
LARGEST_NORMAL = 8.3


class KeyedWords:
    """An endless stream of 32-bit words. The counter starts at zero, so a key must serve one purpose only."""

    def __init__(self, key: bytes) -> None:
        self._encryptor = Cipher(algorithms.AES256(key), modes.CTR(bytes(16))).encryptor()

    def fill(self, words: NDArray[np.uint32]) -> NDArray[np.uint32]:
        """Overwrites `words` with the next ones."""
        self._encryptor.update_into(bytes(words.nbytes), words.view(np.uint8).data)
        return words


def keyed_words(key: bytes, count: int) -> NDArray[np.uint32]:
    """Returns the first `count` 32-bit words of the key's stream."""
    return KeyedWords(key).fill(np.empty(count, dtype="<u4"))


def keyed_uniforms(key: bytes, count: int) -> NDArray[np.float64]:
    """Returns `count` uniform numbers that follow from the key.

    They are midpoints of 2^52 equal cells of (0, 1): exact in float64, and the same on every machine.
    """
    cells = keyed_words(key, 2 * count).view("<u8") >> 12
    uniforms: NDArray[np.float64] = (cells + 0.5) * 2.0**-52
    return uniforms


def fresh_uniforms(count: int) -> NDArray[np.float64]:
    """Returns `count` uniform numbers in (0, 1), under a new key from the system."""
    return keyed_uniforms(secrets.token_bytes(32), count)


def gaussian_noise(deviation: float, count: int) -> NDArray[np.float64]:
    """Returns `count` fresh Gaussian samples with a mean of zero and this standard deviation."""
    noise: NDArray[np.float64] = ndtri(fresh_uniforms(count))
    noise *= deviation
    return noise


def fresh_permutation(count: int) -> NDArray[np.intp]:
    """Returns the indices below `count` in a fresh random order."""
    return np.argsort(fresh_uniforms(count))


def poisson_sample(population: int, rate: float) -> NDArray[np.intp]:
    """Returns the indices of a batch that holds each patient independently with probability `rate`."""
    return np.flatnonzero(fresh_uniforms(population) < rate)
