import math
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import study_for
from wardfed.data.events import EVENT_SCHEMA, NOMINAL_ADMISSION
from wardfed.modalities import examples as building
from wardfed.models.inputs import FeatureLayout, summary_width, token_width

STUDY = study_for(3)
SERIES = list(STUDY.variables.series)


def build_examples(events, study):
    return building.build_examples(events, study, labelled=False)


def stay(*readings):
    rows = [("1", NOMINAL_ADMISSION + timedelta(hours=hour), code, value, None, None) for hour, code, value in readings]
    return pl.DataFrame(
        [("1", NOMINAL_ADMISSION, "icu_admission", None, None, None), *rows], EVENT_SCHEMA, orient="row"
    )


def summaries_of(examples, variable):
    return {
        name: examples.summaries[0, block][SERIES.index(variable)]
        for name, block in FeatureLayout(STUDY).series.items()
    }


def assert_same(first, second):
    for part in ("ids", "summaries", "tokens", "labels"):
        np.testing.assert_array_equal(getattr(first, part), getattr(second, part))


def test_summaries_and_tokens_worked_by_hand():
    # The normal range is 60 to 100, so 120 scales to 1, 100 to 0.5, 40 to -1, and 280 is cut at 3.
    count = math.log(5) / math.log(49)
    readings = [(1, 120), (3, 100), (20, 280), (48, 40)]
    examples = build_examples(stay(*((hour, "heart_rate", value) for hour, value in readings)), STUDY)
    assert summaries_of(examples, "heart_rate") == pytest.approx(
        {"last": -1, "min": -1, "max": 3, "mean": 0.875, "measured": 1}
        | {"count": count, "abs_last": 1, "abs_mean": 0.875, "abs_late_mean": 1}
        | {"change": -math.sqrt(2)}
    )
    totals = examples.summaries[0, -11:-6]  # Before the six levels of gender and ICU type.
    assert totals.tolist() == pytest.approx([3 / math.sqrt(len(SERIES)) * part for part in (1, 0.875, 3, 0.5, count)])
    assert examples.tokens[0, :, 0].tolist() == [0.75, 0, 0, 0, 0, 3, 0, 0, 0, 0, 0, -1]
    assert examples.tokens[0, :, len(SERIES)].tolist() == [1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 1]
    assert set(summaries_of(examples, "lactate").values()) == {0}


def test_a_test_done_on_admission_is_recent_but_not_renewed():
    for hour, renewed in ((8, 0), (16, 1)):
        study = study_for(3, 'variables.summaries=["recent", "renewed"]', f"task.window_hours={hour}")
        summaries = build_examples(stay((hour, "heart_rate", 80)), study).summaries[0]
        blocks = FeatureLayout(study).series
        assert [summaries[blocks[name]][0] for name in ("recent", "renewed")] == [1, renewed]


def test_skewed_variables_are_scaled_by_their_logarithm():
    examples = build_examples(stay((1, "lactate", 4), (1, "urine_output", 0)), STUDY)
    assert summaries_of(examples, "lactate")["mean"] == pytest.approx(1)
    assert summaries_of(examples, "urine_output")["mean"] == -3


def test_a_weight_scales_a_variables_summaries():
    sodium, magnesium = (
        summaries_of(build_examples(stay((1, name, high)), STUDY), name)
        for name, high in (("sodium", 145), ("magnesium", 2.6))
    )
    assert magnesium == pytest.approx({name: value / 2 for name, value in sodium.items()})


def test_readings_outside_the_window_or_the_plausible_range_reach_nothing():
    unusable = [(-1, "heart_rate", 90), (48.1, "heart_rate", 90), (49, "age", 70), (2, "temperature", 98.6)]
    assert_same(build_examples(stay(*unusable, (2, "unheard_of", 1)), STUDY), build_examples(stay(), STUDY))


def test_order_and_repeats_of_events_do_not_matter(events, examples):
    assert_same(
        building.build_examples(pl.concat([events, events]).sample(fraction=1, shuffle=True, seed=0), STUDY), examples
    )


@given(st.sets(st.integers(1, 600), max_size=4))
def test_a_patients_features_do_not_depend_on_other_patients(events, examples, patients):
    ids = list(map(str, patients))
    alone = building.build_examples(events.filter(pl.col("subject_id").is_in(ids)), STUDY)
    assert_same(alone, examples.take(np.isin(examples.ids, ids)))


@given(
    st.lists(
        st.tuples(
            st.floats(-10, 100),
            st.sampled_from(["heart_rate", "lactate", "age", "icu_type", "icu_admission", "death_in_hospital"]),
            st.none() | st.floats(width=32) | st.floats(0, 100, width=32),
        )
    )
)
def test_no_content_causes_an_error_or_an_unbounded_feature(readings):
    examples = build_examples(stay(*readings), STUDY)
    assert examples.summaries.shape == (1, summary_width(STUDY))
    assert examples.tokens.shape == (1, 12, token_width(STUDY))
    assert np.abs(examples.summaries).max() <= 3 * 3 * math.sqrt(len(SERIES))
    assert np.abs(examples.tokens).max() <= 3
