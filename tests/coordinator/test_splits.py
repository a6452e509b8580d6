import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.support import study_for
from wardfed.errors import UserError
from wardfed_coordinator.simulation.split_rule import SplitRule
from wardfed_coordinator.simulation.splits import split_events


def split(events, rule, sites=4):
    return split_events(events, study_for(sites), SplitRule.parse(rule))


@pytest.mark.parametrize("rule", ["iid", "dirichlet:0.5", "Dirichlet:0.001", "by:ICUType", "by:age"])
def test_every_patient_goes_whole_to_exactly_one_site(events, rule):
    shares = split(events, rule)
    assert sum(share["subject_id"].n_unique() for share in shares) == 600
    assert_frame_equal(pl.concat(shares), events, check_row_order=False)


def test_a_column_with_one_value_per_site(events):
    values = [set(share.filter(code="icu_type")["numeric_value"]) for share in split(events, "by:ICUType")]
    assert values == [{1}, {2}, {3}, {4}]


def test_a_low_concentration_makes_death_rates_unlike(events):
    def spread(rule):
        rates = [share.filter(code="death_in_hospital")["numeric_value"].mean() for share in split(events, rule)]
        return np.std([rate for rate in rates if rate is not None])

    assert spread("dirichlet:0.3") > 3 * spread("dirichlet:1000")


@pytest.mark.parametrize(
    ("rule", "message"),
    [("random", "iid"), ("dirichlet:-1", "ALPHA"), ("by:ward", "no such column"), ("by:gender", "2 values")],
)
def test_a_wrong_rule_is_named(events, rule, message):
    with pytest.raises(UserError, match=message):
        split(events, rule)
