import pytest

from benchmarks.scale import measure


def test_uploads_of_several_frames_give_the_plain_sum():
    """`measure` opens the total, and raises if it differs."""
    measure(100_000, sites=3, rounds=1)


@pytest.mark.long
def test_uploads_that_arrive_together_do_not_pile_up():
    few, many = (measure(3_000_000, sites, rounds=1) for sites in (3, 20))
    assert many["growth_mb"] - few["growth_mb"] < (many["uploads_mb"] - few["uploads_mb"]) / 2
