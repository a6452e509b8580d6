import pytest

from wardfed_proto.backoff import Backoff


@pytest.mark.parametrize(
    ("backoff", "expected"), [(Backoff(0.5, 3), [0.5, 1, 2, 3, 3]), (Backoff(4, 10, growth=1.5), [4, 6, 9, 10, 10])]
)
def test_pauses_grow_from_the_first_to_the_longest(backoff, expected):
    assert [backoff.after(last) for last in [0, *expected[:-1]]] == expected
