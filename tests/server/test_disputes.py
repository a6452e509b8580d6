from itertools import permutations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from wardfed_server.rounds.disputes import left_out


@pytest.mark.parametrize(
    ("disputes", "roster", "out"),
    [(["ab"], "abc", "b"), (["ab", "ac"], "abcd", "a"), (["ad", "bd", "cd"], "abcd", "d"), (["db"], "abc", "d")],
    ids=["the-distrusted", "one-who-trusts-few", "a-new-key", "an-outsider"],
)
def test_who_sits_out(disputes, roster, out):
    assert list(left_out(list(map(tuple, disputes)), roster)) == [out]


@given(st.lists(st.sampled_from(list(permutations("abcde", 2))), unique=True), st.sets(st.sampled_from("abcde")))
def test_those_who_stay_trust_each_other_whatever_the_order_of_answers(disputes, roster):
    out = left_out(disputes, roster)
    assert all(a in out or b in out for a, b in disputes)
    assert left_out(disputes[::-1], roster) == out
