import pytest

from tests.benchmarks.test_quick_forms import benchmark


@pytest.mark.long
def test_both_sides_carry_the_same_bodies_and_a_real_round_is_split():
    result = benchmark("round", "--quick")
    assert [case["blocks"] for case in result["empty"]] == [0, 1, 20]
    assert result["ratio"] == pytest.approx(3 / result["slowdown"], abs=0.01)
    *parts, whole, _aggregator = (cpu for cpu, _ in result["real"].values())
    assert all(0 < part < whole for part in parts)
