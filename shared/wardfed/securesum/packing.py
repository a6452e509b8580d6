"""A ciphertext's form on the wire: SEAL's own fields, with 7 bytes for each coefficient in place of 8.

SEAL always saves with zstd, which leaves 60 bits for each 56. Packed blocks are smaller, and have a fixed size.
"""

import numpy as np
import zstandard

_HEADER_BYTES = 16  # The format and compression in 8 bytes, then the object's size.
_FIRST_COEFFICIENT = 97
_ARRAY_HEADER = 73  # The coefficients have a header of their own, which says that they are not compressed.
_USED_BYTES = 7
_WORD = np.dtype([("used", f"V{_USED_BYTES}"), ("zeros", "V1")])
_SEED_BYTES = 81


def packed_size(coefficients: int, *, seeded: bool) -> int:
    """Returns the bytes in a packed ciphertext. A `seeded` one has a seed in place of its second polynomial."""
    return _FIRST_COEFFICIENT + _USED_BYTES * coefficients + _SEED_BYTES * seeded


def packed(saved: bytes, decompressor: zstandard.ZstdDecompressor) -> bytes:
    """Returns the wire form of a ciphertext that SEAL has just saved. Never give it bytes from the network."""
    fields = decompressor.decompress(saved[_HEADER_BYTES:])
    count = int.from_bytes(fields[_FIRST_COEFFICIENT - 8 : _FIRST_COEFFICIENT], "little")
    words = np.frombuffer(fields, _WORD, count, _FIRST_COEFFICIENT)
    return fields[:_FIRST_COEFFICIENT] + words["used"].tobytes() + fields[_FIRST_COEFFICIENT + words.nbytes :]


def unpacked(block: bytes, coefficients: int) -> bytes:
    """Returns a packed block as SEAL would have saved it without compression. It is SEAL that checks the fields."""
    # Each word is read with the byte before it, which the shift drops.
    words = np.ndarray(coefficients, "<u8", block, _FIRST_COEFFICIENT - 1, (_USED_BYTES,)) >> 8
    fields = block[:_FIRST_COEFFICIENT], words.data, block[packed_size(coefficients, seeded=False) :]
    size = _HEADER_BYTES + len(block) + coefficients
    return b"".join([block[_ARRAY_HEADER : _ARRAY_HEADER + 8], size.to_bytes(8, "little"), *fields])
