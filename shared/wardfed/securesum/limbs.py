"""Five 32-bit words as one number modulo 2^160, which four CKKS slots of 40 bits can carry.

SEAL's time goes by the slot, whatever its width. The words are signed digits, so numbers add word by word as long as
no total leaves the range of a word. A block is five rows of digits, and only those of the last row may wrap.
"""

import numpy as np
from numpy.typing import NDArray

DIGITS, LIMBS = 5, 4
_SHIFTS = 8 * np.arange(LIMBS)[:, None]  # Limb i begins this far into digit i.
_CUTS = 2.0 ** _SHIFTS[1:]


def carried(sums: NDArray[np.int64]) -> NDArray[np.uint32]:
    """Returns blocks whose digits have outgrown a word as words again, by carrying. It overwrites `sums`."""
    rows = sums.reshape(len(sums), DIGITS, -1)
    for digit in range(DIGITS - 1):
        rows[:, digit + 1] += (rows[:, digit] + 2**31) >> 32
    return rows.astype(np.uint32).reshape(sums.shape)


def to_limbs(blocks: NDArray[np.uint32]) -> NDArray[np.float64]:
    """Returns each block as limbs, which are whole numbers of 40 bits, centred on zero."""
    digits = blocks.view(np.int32).reshape(len(blocks), DIGITS, -1).astype(np.float64)
    limbs, cut = digits[:, :LIMBS].copy(), digits[:, 1:LIMBS]
    np.rint(cut / _CUTS, out=limbs[:, 1:])
    cut -= limbs[:, 1:] * _CUTS
    limbs += digits[:, 1:] * 2.0 ** (32 - _SHIFTS)
    return limbs.reshape(len(blocks), -1)


def from_limbs(totals: NDArray[np.int64]) -> NDArray[np.uint32]:
    """Returns the blocks for sums of limbs. The last limb may overflow 64 bits, which is a multiple of 2^160."""
    limbs = totals.reshape(len(totals), LIMBS, -1)
    sums = np.zeros((len(totals), DIGITS, limbs.shape[2]), dtype=np.int64)
    np.left_shift(limbs, _SHIFTS, out=sums[:, :LIMBS])
    return carried(sums.reshape(len(totals), -1))
