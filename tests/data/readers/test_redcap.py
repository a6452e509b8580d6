import polars as pl
import pytest

from tests.data.files.test_discovery import mapped, write
from tests.data.made_up import Read
from wardfed.modalities.examples import build_examples
from wardfed.study_files.loading import load_study

RAW = """rid,redcap_repeat_instrument,redcap_repeat_instance,mrn,bmi,diabetes,a_complete,hba1c,diagnosis,b_complete
1,,,A,31,1,2,,,
1,labs,10,,,,,6.1,E11,2
1,labs,2,,,,,8.9,I10,2
2,,,B,24,0,2,,,
2,labs,1,,,,,5.1,,2
"""
LABELLED = (
    RAW.replace("rid,redcap_repeat_instrument,redcap_repeat_instance", "Study ID,Repeat Instrument,Repeat Instance")
    .replace("a_complete", "Complete?")
    .replace("b_complete", "Complete?")
    .replace(",2,,", ",Complete,,")
    .replace(",2\n", ",Complete\n")
)


def read(folder, text, **layout):
    return Read(write(folder, {"export.csv": text}), None, mapping=mapped(table=layout))


def visits(records, *codes):
    """The first value of each code at each row event."""
    rows = records.of("row").select("subject_id", "time")
    for code in codes:
        cells = records.of(code).group_by("subject_id", "time").agg(pl.col("text_value").str.join("+").alias(code))
        rows = rows.join(cells, on=["subject_id", "time"], how="left", maintain_order="left")
    return rows.drop("time").rows()


@pytest.mark.parametrize("text", [RAW, LABELLED], ids=["raw", "labels"])
def test_repeated_forms_join_their_record(tmp_path, text):
    records = read(tmp_path, text)
    assert visits(records, "bmi", "hba1c", "diagnosis") == [("A", "31", "8.9", "E11+I10"), ("B", "24", "5.1", None)]
    assert build_examples(records.events, load_study("diabetes")).labels.tolist() == [1, 0]
    assert records.findings.rows_read.total() == 5
    assert "only the first hba1c" in records.findings.remarks[0]


def test_a_record_is_known_by_the_first_column_in_any_file_format(tmp_path):
    pl.read_csv(RAW.encode()).drop("mrn").write_parquet(tmp_path / "export.parquet")
    assert visits(Read(tmp_path, None), "bmi", "hba1c") == [("1", "31", "8.9"), ("2", "24", "5.1")]


def test_a_repeated_form_with_a_date_keeps_its_own_time(tmp_path):
    text = """record_id,redcap_repeat_instrument,redcap_repeat_instance,bmi,date,hba1c
1,,,31,,
1,labs,1,,2024-01-05,8.9
1,labs,2,,2024-06-05,6.1
"""
    records = read(tmp_path, text, patient="record_id")
    assert (records.times("bmi"), [time.month for time in records.times("hba1c")]) == ([None], [1, 6])


def test_events_are_joined_until_one_measures_again(tmp_path):
    text = """record_id,redcap_event_name,sex,bmi,hba1c,diabetes
1,enrolment_arm_1,F,31,,
1,visit_1_arm_1,,,5.9,0
1,visit_2_arm_1,,,7.2,1
1,visit_3_arm_1,,,7.5,
2,enrolment_arm_1,M,24,,
"""
    assert visits(read(tmp_path, text, patient="record_id"), "gender", "bmi", "hba1c", "diabetes") == [
        ("1", "F", "31", "5.9", "0"),
        ("1", "F", None, "7.2", "1"),
        ("1", "F", None, "7.5", None),
        ("2", "M", "24", None, None),
    ]


@pytest.mark.parametrize(("box", "no", "yes"), [("history___1", "0", "1"), ("hypertension", "Unchecked", "Checked")])
def test_an_unchecked_box_says_no_only_on_a_form_that_was_filled_in(tmp_path, box, no, yes):
    text = f"""record_id,redcap_repeat_instrument,redcap_repeat_instance,age,a_complete,{box},bmi,b_complete,hba1c
1,,,50,2,{yes},,0,
1,labs,1,,,{no},,,8.9
2,,,50,2,{no},,2,
3,,,50,2,{no},24,0,
4,,,50,2,{no},,0,
4,labs,1,,,{no},,,5.1
"""
    assert visits(read(tmp_path, text), box) == [("1", yes), ("2", no), ("3", no), ("4", None)]


def test_checked_and_unchecked_are_yes_and_no(tmp_path):
    text = "Record ID,Age,Diabetes,Complete?\n1,61,Checked,Complete\n2,45,Unchecked,Complete\n3,,Unchecked,Incomplete\n"
    examples = build_examples(read(tmp_path, text).events, load_study("diabetes"))
    assert (examples.ids.tolist(), examples.labels.tolist()) == (["1", "2"], [1, 0])
