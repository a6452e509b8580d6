"""The CKKS parameters, and ciphertexts to and from bytes. Nothing here takes a key.

The sum only adds, so one prime is enough. Masked words are uniform, so at 128 sites a coefficient
of the total has deviation 2^51.8, nine deviations inside the prime, and a slot's error has deviation 0.034.
"""

import ctypes
import functools
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import zstandard
from tenseal import sealapi

from wardfed.errors import Code, Refusal
from wardfed.securesum.limbs import DIGITS, LIMBS
from wardfed.securesum.packing import packed, packed_size, unpacked

DEGREE = 4096
PRIME_BITS = 56  # As many as packing.py keeps.
SCALE = 1.5 * 2**15
BLOCK_WORDS = DEGREE // LIMBS * DIGITS  # A limb in the real and in the imaginary part of each of DEGREE / 2 slots.

# An upload has a seed in place of its second polynomial.
UPLOAD_BLOCK_BYTES = packed_size(DEGREE, seeded=True)
SUM_BLOCK_BYTES = packed_size(2 * DEGREE, seeded=False)
_COEFFICIENTS_BY_SIZE = {UPLOAD_BLOCK_BYTES: DEGREE, SUM_BLOCK_BYTES: 2 * DEGREE}
_MOST_OBJECT_BYTES = 2 * 8 * DEGREE + 256
_LIBC = ctypes.CDLL(None, use_errno=True)
_MFD_CLOEXEC = 1


@functools.cache
def context() -> Any:
    """Returns the SEAL context that every party uses, which SEAL checks for 128-bit security."""
    parameters = sealapi.EncryptionParameters(sealapi.SCHEME_TYPE.CKKS)
    parameters.set_poly_modulus_degree(DEGREE)
    parameters.set_coeff_modulus(sealapi.CoeffModulus.Create(DEGREE, [PRIME_BITS]))
    return sealapi.SEALContext(parameters, False, sealapi.SEC_LEVEL_TYPE.TC128)


class SealFile:
    """Turns SEAL objects into bytes and back. SEAL saves and loads only by path, so they pass through one file."""

    def __init__(self, descriptor: int, path: str) -> None:
        self._descriptor = descriptor
        self._path = path
        self._decompressor = zstandard.ZstdDecompressor()

    def dump(self, item: Any) -> bytes:
        """Returns a SEAL object as SEAL saves it."""
        item.save(self._path)
        return os.pread(self._descriptor, _MOST_OBJECT_BYTES, 0)

    def load(self, item: Any, content: bytes) -> Any:
        """Fills `item` from bytes and returns it. SEAL validates them here, which `ts.ckks_vector_from` does not."""
        if len(content) > _MOST_OBJECT_BYTES:
            raise Refusal(Code.MALFORMED_MESSAGE)
        os.pwrite(self._descriptor, content, 0)
        os.ftruncate(self._descriptor, len(content))
        try:
            item.load(context(), self._path)
        except (RuntimeError, ValueError, IndexError, MemoryError):
            raise Refusal(Code.MALFORMED_MESSAGE) from None
        return item

    def dump_ciphertext(self, ciphertext: Any) -> bytes:
        """Returns a ciphertext in its packed form for the wire."""
        return packed(self.dump(ciphertext), self._decompressor)

    def load_ciphertext(self, block: bytes) -> Any:
        """Returns the ciphertext in a packed block. Raises Refusal unless it has our parameters and is encrypted."""
        if len(block) not in _COEFFICIENTS_BY_SIZE:
            raise Refusal(Code.MALFORMED_MESSAGE)
        ciphertext = self.load(sealapi.Ciphertext(), unpacked(block, _COEFFICIENTS_BY_SIZE[len(block)]))
        as_ours = ciphertext.size() == 2 and ciphertext.scale == SCALE and ciphertext.is_ntt_form()
        if not as_ours or ciphertext.is_transparent():
            raise Refusal(Code.MALFORMED_MESSAGE)
        return ciphertext


def _file_in_memory() -> int:
    """Calls the C library, since a Python built for old systems, such as conda's, lacks `os.memfd_create`."""
    descriptor: int = _LIBC.memfd_create(b"seal", _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


@contextmanager
def seal_file() -> Iterator[SealFile]:
    """Yields a `SealFile` that lasts for the block. On Linux it is in memory, so that no key reaches the disk."""
    if sys.platform == "linux":
        with os.fdopen(_file_in_memory(), "rb") as file:
            yield SealFile(file.fileno(), f"/proc/self/fd/{file.fileno()}")
    else:
        with tempfile.NamedTemporaryFile() as named:
            yield SealFile(named.fileno(), named.name)
