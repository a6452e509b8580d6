"""CKKS under the sites' shared secret key, exact on words that `limbs.py` joins into numbers."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from tenseal import sealapi

from wardfed.errors import Code, Refusal
from wardfed.securesum.ckks import BLOCK_WORDS, SCALE, context, seal_file
from wardfed.securesum.limbs import from_limbs, to_limbs

# Over eight deviations of an honest error at the most sites.
_MOST_RESIDUAL = 0.3


def new_secret_key() -> bytes:
    """Returns a random CKKS secret key, as SEAL saves it."""
    with seal_file() as file:
        return file.dump(sealapi.KeyGenerator(context()).secret_key())


class WordCipher:
    """Encrypts and decrypts blocks of 32-bit words under one CKKS secret key."""

    def __init__(self, secret_key: bytes) -> None:
        with seal_file() as file:
            key = file.load(sealapi.SecretKey(), secret_key)
        self._encoder = sealapi.CKKSEncoder(context())
        self._encryptor = sealapi.Encryptor(context(), key)
        self._decryptor = sealapi.Decryptor(context(), key)

    def encrypt(self, blocks: NDArray[np.uint32]) -> list[bytes]:
        """Returns one packed ciphertext for each row of `blocks`."""
        plaintext = sealapi.Plaintext()
        encrypted = []
        with seal_file() as file:
            for block in blocks:
                self._encoder.encode(to_limbs(block[None])[0].view(np.complex128).tolist(), SCALE, plaintext)
                encrypted.append(file.dump_ciphertext(self._encryptor.encrypt_symmetric(plaintext)))
        return encrypted

    def decrypt(self, encrypted: Sequence[bytes]) -> NDArray[np.uint32]:
        """Returns a row of words for each ciphertext, or raises Refusal if a slot is far from a whole number.

        The unrounded values would reveal the key, so they stay in here.
        """
        plaintext = sealapi.Plaintext()
        blocks = np.empty((len(encrypted), BLOCK_WORDS), dtype=np.uint32)
        with seal_file() as file:
            for index, content in enumerate(encrypted):
                self._decryptor.decrypt(file.load_ciphertext(content), plaintext)
                slots = self._encoder.decode_complex(plaintext)
                unrounded = np.fromiter(slots, np.complex128, len(slots)).view(np.float64)
                rounded = np.rint(unrounded)
                if np.abs(unrounded - rounded).max() > _MOST_RESIDUAL:
                    raise Refusal(Code.FAILED_CHECK)
                blocks[index] = from_limbs(rounded.astype(np.int64)[None])
        return blocks
