import numpy as np
import polars as pl
import pytest

from tests.data.made_up import Read
from tests.data.record_sets import RECORD_SETS
from tests.data.sepsis_stays import write_sepsis_stays
from wardfed.data.cohort.tally import Tally
from wardfed.data.formats import read_events
from wardfed.data.ingestion.findings import UNREADABLE_TIME
from wardfed.errors import UserError
from wardfed.modalities.examples import build_examples
from wardfed.study_files.loading import load_study


def test_every_row_is_an_hour_with_its_label_even_if_nothing_was_measured(tmp_path):
    stays = write_sepsis_stays(tmp_path, 12)
    for labelled in (True, False):
        events = read_events(tmp_path, "physionet-2019", labelled=labelled).frame()
        examples = build_examples(events, load_study("sepsis"), labelled=labelled)
        assert examples.ids.tolist() == stays["stay"].to_list()
        np.testing.assert_array_equal(examples.labels, stays["SepsisLabel"] if labelled else np.nan)


def test_a_stay_saved_another_way_reads_the_same_and_a_damaged_one_is_named(tmp_path):
    write_sepsis_stays(tmp_path, 1)
    (path,) = tmp_path.glob("*.psv")
    clean, text = Read(tmp_path, "physionet-2019").events, path.read_text()
    path.write_text("\ufeffExport\n\n" + text.lower().replace("|", ";").replace(".", ",").replace("nan", ""))
    assert Read(tmp_path, "physionet-2019").events.equals(clean)
    for damaged, message in (
        (text[:-9], "cut short"),
        (text.split()[0], "no rows"),
    ):
        path.write_text(damaged)
        with pytest.raises(UserError, match=f"{path.name}.*{message}"):
            Read(tmp_path, "physionet-2019")


def with_cell(folder, column, row, cell):
    stay = write_sepsis_stays(folder, 1).drop("stay").cast(pl.String)
    stay.with_columns(stay[column].scatter(row, cell)).write_csv(folder / "p000001.psv", separator="|")
    return Read(folder, "physionet-2019")


@pytest.mark.parametrize(
    ("column", "cell", "variable", "text"),
    [
        ("HR", "high", "heart_rate", "high"),
        ("Age", "old", "age", "old"),
        ("HospAdmTime", "<-5", "hours_before_icu", "HospAdmTime: <-5"),
        ("Unit1", "surgical", "icu_type", "Unit1: surgical"),
    ],
)
def test_a_bad_cell_is_counted_and_is_no_value(tmp_path, column, cell, variable, text):
    records, tally = with_cell(tmp_path, column, 0, cell), Tally()
    assert records.values(variable)[0] is None
    build_examples(records.events, load_study("sepsis"), tally=tally)
    assert tally.unreadable + tally.unknown_levels == {(variable, text): 1}


def test_a_bad_label_leaves_only_its_own_hour_unlabelled(tmp_path):
    labels = build_examples(with_cell(tmp_path, "SepsisLabel", 2, "x").events, load_study("sepsis")).labels
    assert np.flatnonzero(np.isnan(labels)).tolist() == [2]


@pytest.mark.parametrize(("column", "cell"), [("ICULOS", "third"), ("HR", "Total")])
def test_the_cells_of_a_row_that_is_no_hour_are_dropped_and_counted(tmp_path, column, cell):
    records = with_cell(tmp_path, column, 2, cell)
    assert records.findings.dropped == {(str(tmp_path), UNREADABLE_TIME): 3}  # Its pulse, temperature and label.
    assert not records.events["time"].has_nulls()


@pytest.mark.long
@pytest.mark.parametrize(("name", "counts"), [("A", (16_269, 1442, 631_260)), ("B", (16_000, 904, 610_475))])
def test_the_real_stays_have_their_published_counts(real_stays, name, counts):
    events = read_events(RECORD_SETS / f"physionet-2019/training_set{name}.tar.xz", "physionet-2019").frame()
    hours = events.filter(code="sepsis")
    septic = hours.filter(pl.col("numeric_value") == 1)
    assert (events["subject_id"].n_unique(), septic["subject_id"].n_unique(), len(hours)) == counts
