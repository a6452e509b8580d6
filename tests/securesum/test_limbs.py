"""Against Python's own integers."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from wardfed.limits import MOST_SITES
from wardfed.securesum.limbs import carried, from_limbs, to_limbs

WORDS = st.sampled_from([-(2**31), -1, 0, 128, 2**31 - 1]) | st.integers(-(2**31), 2**31 - 1)


def number(digits, bits):
    return sum(int(digit) << bits * place for place, digit in enumerate(digits))


@given(st.lists(st.tuples(*[WORDS] * 5), min_size=1, max_size=4), st.sampled_from([1, MOST_SITES // 4]))
def test_limbs_and_digits_both_add_as_numbers_modulo_2_to_the_160(rows, repeats):
    digits = np.array(rows * repeats, dtype=np.int32)
    limbs = to_limbs(digits.view(np.uint32))
    assert [number(one, 40) for one in limbs] == [number(one, 32) for one in digits]
    assert np.abs(limbs).max() <= 2**39 + 2**31
    expected = sum(number(one, 32) for one in digits) % 2**160
    for total in from_limbs(limbs.sum(0, keepdims=True).astype(np.int64)), carried(digits.sum(0, keepdims=True)):
        assert number(total.view(np.int32)[0], 32) % 2**160 == expected
