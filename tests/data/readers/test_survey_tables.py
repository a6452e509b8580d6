import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.data.made_up import Read
from tests.data.record_sets import RECORD_SETS
from tests.support import ROOT, assert_mistake, wardfed
from wardfed.checking.problems import problems
from wardfed.data.cohort.tally import Tally
from wardfed.data.formats import read_events
from wardfed.data.mapping import Mapping
from wardfed.data.opt_out import aliases_in, has_opted_out
from wardfed.data.row_order import in_order_of_rows
from wardfed.dictionary.yes_no import other_spellings
from wardfed.errors import UserError
from wardfed.modalities.examples import build_examples
from wardfed.models.inputs import FeatureLayout
from wardfed.study_files.loading import load_study

UCI = ROOT / "examples/uci-heart"
STUDIES = {name: load_study(name) for name in ("diabetes", "heart-disease", "stroke", "asthma")}
STUDIES["uci-heart"] = load_study(str(UCI / "study.toml"))
HEADERLESS = "58.0,1.0,2.0,135.0,0,0.0,1.0,140.0,1.0,.6,2.0,?,7.0,3\n47,0,4,120,210,1,0,171,0,0,1,0,3,0\n"


def written(folder, content, name="table.csv"):
    (path := folder / name).write_text(content)
    return path


def mapping_of(**keys):
    return Mapping.checked(keys, "The mapping")


def examples_of(path, study, mapping=None, labelled=True):
    return build_examples(read_events(path, None, mapping=mapping).parts(), STUDIES[study], labelled=labelled)


def levels_of(examples, study, name):
    """Each example's level, or None."""
    levels = STUDIES[study].variables.categories[name].levels
    return [
        levels[row.argmax()] if row.any() else None
        for row in examples.summaries[:, FeatureLayout(STUDIES[study]).levels[name]]
    ]


def test_a_fact_is_declared_and_asked_in_one_way():
    facts = {}
    for study in STUDIES.values():
        assert study.title
        for name, variable in (study.variables.static | study.variables.categories).items():
            fact = variable.model_dump(include={"unit", "levels", "answers", "question"})
            assert variable.question
            assert facts.setdefault(name, fact) == fact, name


def test_yes_and_no_are_one_however_they_are_written(tmp_path):
    nos, yeses = ["no", "NO", "n", "False", "0", "0.0"], ["Yes", "y", "Y", "TRUE", "1", "1.0"]
    rows = "".join(f"{cell},{cell}\n" for cell in nos + yeses)
    examples = examples_of(written(tmp_path, f"Hypertension,STROKE\n{rows}?,1\nUnknown,1\n"), "stroke")
    assert levels_of(examples, "stroke", "hypertension") == ["No"] * 6 + ["Yes"] * 6 + [None] * 2
    assert examples.labels.tolist() == [0] * 6 + [1] * 8


def test_only_levels_that_say_yes_and_no_take_other_spellings():
    assert other_spellings(["No", "Down", "Up"]) == other_spellings([0, 1, 2]) == {}
    assert other_spellings([1, 0]) == {"no": 1, "false": 1, "unchecked": 1, "yes": 0, "true": 0, "checked": 0}
    assert not {"n", 1} & other_spellings(["no", "yes", "N", 1]).keys()


def test_two_data_sets_words_give_the_same_features(tmp_path):
    first = "gender,age,smoking_history,HbA1c_level,blood_glucose_level,diabetes\n"
    first += "Female,57,never,6.543,126.112,1\nMale,85,former,N/A,,0\nOther,30,No Info,?,,0\n"
    second = "Sex,Age group,SmokingStatus,HbA1c (mmol/mol),Glucose [mmol/L],Diabetic\n"
    second += "F,55-59,NEVER SMOKED,48,7,yes\nm,80 or older,formerly smoked,,,no\n,30,unknown,,,n\n"
    one, other = (examples_of(written(tmp_path, content), "diabetes") for content in (first, second))
    np.testing.assert_allclose(one.summaries, other.summaries, atol=1e-4)
    assert one.labels.tolist() == other.labels.tolist() == [1, 0, 0]
    assert levels_of(one, "diabetes", "smoking_history") == [0, 1, None]


@pytest.mark.parametrize("long", [False, True])
def test_a_band_is_an_age(tmp_path, long):
    ages = {"18-24": 21, "55 \u2013 59 years": 57, "Age 60 to 64": 62, "65+": 70, "80 or older": 85, ">= 88": 90}
    ages |= {"under 18": 9, "8-9": 8, "[90-100)": 90, "> 89": 90, "41.5": 41.5, "old": None}
    rows = [f"{at:02},{'age,' * long}{band}" for at, band in enumerate(ages)]
    content = "\n".join(["patient_id,code,value" if long else "patient_id,age", *rows, ""])
    assert Read(written(tmp_path, content), "table").values("age") == list(ages.values())


def test_an_age_wins_over_its_band(tmp_path):
    assert Read(written(tmp_path, "AgeCategory,Age\n55-59,59\n"), "table").values("age") == [59]


def test_one_templates_outcome_is_anothers_input(tmp_path):
    path = written(tmp_path, "HeartDisease,Stroke,Diabetic\nYes,No,No\nNo,Yes,Yes\n")
    heart, stroke = examples_of(path, "heart-disease"), examples_of(path, "stroke")
    assert (heart.labels.tolist(), levels_of(heart, "heart-disease", "stroke")) == ([1, 0], ["No", "Yes"])
    assert (stroke.labels.tolist(), levels_of(stroke, "stroke", "heart_disease")) == ([0, 1], ["Yes", "No"])


@given(
    rows=st.lists(st.tuples(st.sampled_from([7, 30, 100, 2]), st.integers(30, 32)), min_size=1, max_size=8),
    heading=st.sampled_from(["id", "PatientID"]),
)
def test_duplicates_go_within_a_patient_and_every_row_is_answered_in_order(tmp_path_factory, rows, heading):
    content = f"{heading},age,stroke\n" + "".join(f"{patient},{age},0\n" for patient, age in rows)
    events = read_events(written(tmp_path_factory.mktemp("rows"), content), None, labelled=False)
    examples = build_examples(events.parts(), STUDIES["stroke"])
    assert (len(examples), len(examples.sizes())) == (len(set(rows)), len(dict(rows)))
    order = in_order_of_rows(examples, events.findings)
    declared = STUDIES["stroke"].variables.static["age"]
    ages = [declared.weight * age for age in declared.scaled([age for _, age in rows])]
    assert examples.ids[order].tolist() == [str(patient) for patient, _ in rows]
    assert examples.summaries[order, 0].tolist() == pytest.approx(ages)


def test_an_id_is_no_feature(tmp_path):
    examples = examples_of(written(tmp_path, "id,age,stroke\n1,50,0\n90000,50,0\n"), "stroke")
    np.testing.assert_array_equal(*examples.summaries)


@pytest.mark.parametrize(
    "saved",
    [
        str,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: "Export of the catheter laboratory\n\n" + text,
        lambda text: ",".join(Mapping.at(UCI / "mapping.toml").table.columns).upper() + "\n" + text,
    ],
)
def test_the_mapping_names_the_columns_of_a_headerless_file(tmp_path, saved):
    path, mapping = written(tmp_path, saved(HEADERLESS), "a.data"), Mapping.at(UCI / "mapping.toml")
    examples, records = examples_of(path, "uci-heart", mapping), Read(path, "table", mapping=mapping)
    assert (examples.ids.tolist(), examples.labels.tolist()) == (["1", "2"], [1, 0])
    assert levels_of(examples, "uci-heart", "chest_pain") == [2, 4]
    assert levels_of(examples, "uci-heart", "exercise_angina") == ["Yes", "No"]
    assert (records.values("cholesterol"), records.values("marked_vessels")) == ([210], [0])


@pytest.mark.parametrize(
    ("content", "table", "message"),
    [
        (HEADERLESS, {}, "no header.*table.columns"),
        (HEADERLESS, {"one_row_per_patient": True}, "no header.*table.columns"),
        ("No,16.6,Yes\nNo,20.3,No\n", {"one_row_per_patient": True}, "no header"),
        (HEADERLESS, {"columns": ["a", "b"]}, "first row has 14 cells"),
        ("1,2\n3,4,5\n", {"columns": ["a", "b", "c"]}, "first row has 2 cells"),
        ("x,y\n1,2\n", {"columns": ["a", "b"]}, "header of its own"),
        ("sex,glucose\n,(mmol/L)\nF,5.5\n", {}, "seems to hold units"),
        ("", {"columns": ["a", "b"]}, "no rows"),
        ("1,2\n", {"columns": ["a", "A"]}, "a name of its own"),
    ],
    ids=range(9),
)
def test_a_first_row_is_never_lost_or_gained_in_silence(tmp_path, content, table, message):
    with pytest.raises(UserError, match=message):
        read_events(written(tmp_path, content), None, mapping=mapping_of(table=table))


def test_a_headerless_workbook_keeps_its_first_row(tmp_path):
    pl.DataFrame({"a": [61, 40], "b": [1, 2], "c": [0.0, 25.5]}).write_excel(tmp_path / "t.xlsx", include_header=False)
    mapping = mapping_of(table={"columns": ["age", "", "bmi"]}, variables={"bmi": {"missing": [0]}})
    records = Read(tmp_path, "table", mapping=mapping)
    assert (records.values("age"), records.values("bmi")) == ([61, 40], [25.5])


def test_files_that_are_parts_of_a_table_keep_their_patients_apart(tmp_path):
    for name in ("north.csv", "south.csv"):
        written(tmp_path, "id,age,stroke\n1,50,0\n", name)
    with pytest.raises(UserError, match=r"table\.file_column"):
        read_events(tmp_path, None)
    records = Read(tmp_path, "table", mapping=mapping_of(table={"file_column": "hospital"}))
    found = records.of("hospital").select("subject_id", "text_value").rows()
    assert found == [("north.csv:1", "north.csv"), ("south.csv:1", "south.csv")]
    assert records.findings.patients_are_guessed
    events = read_events(tmp_path, None, mapping=mapping_of(table={"file_column": "hospital"})).frame()
    assert sorted(has_opted_out(pl.Series(["1"]), aliases_in(events))) == ["north.csv:1", "south.csv:1"]


@pytest.mark.long
def test_headerless_files_are_sites_and_predictions_follow_the_rows(tmp_path):
    (data := tmp_path / "data").mkdir()
    for name in "abc":
        written(data, HEADERLESS * 5, f"{name}.data")
    simulate = ["simulate", UCI / "study.toml", "--data", data, "--sites", 3, "--in-process", "--out", tmp_path / "run"]
    assert_mistake(wardfed(*simulate), "table.columns")
    result = wardfed(*simulate, "--mapping", UCI / "mapping.toml", "--split", "by:hospital")
    assert result.returncode == 0, result.stderr
    rows = written(tmp_path, "id,age,sex\n30,70,M\n4,40,F\n30,70,M\n30,35,M\n")
    result = wardfed("predict", tmp_path / "run/model", "--data", rows, "--out", tmp_path / "out.csv")
    assert result.returncode == 0, result.stderr
    ids, risks = pl.read_csv(tmp_path / "out.csv")
    assert ids.to_list() == [30, 4, 30, 30]
    assert risks[0] == risks[2]


@pytest.mark.parametrize(
    ("study", "path", "rows", "positive", "strange"),
    [
        ("stroke", "tabular/healthcare-dataset-stroke-data.csv", 5110, 249, {("gender", "Other"): 1}),
        ("asthma", "tabular/asthma_disease_data.csv", 2392, 124, {}),
        ("uci-heart", "uci-heart", 920, 509, {}),
        ("uci-heart", "uci-heart/processed.switzerland.data", 123, 115, {}),
        pytest.param(
            "diabetes",
            "tabular/diabetes_prediction_dataset.tar.xz",
            100_000,
            8500,
            {("gender", "Other"): 18},
            marks=pytest.mark.long,
        ),
        pytest.param("heart-disease", "tabular/heart_2020_cleaned.tar.xz", 319_795, 27_373, {}, marks=pytest.mark.long),
    ],
    ids=range(6),
)
def test_the_published_tables_are_read_whole(study, path, rows, positive, strange):
    if not (RECORD_SETS / path).exists():
        pytest.skip(f"{path} is not beside the checkout")
    mapping, tally = Mapping.at(UCI / "mapping.toml" if study == "uci-heart" else None), Tally()
    events = read_events(RECORD_SETS / path, None, mapping=mapping)
    examples = build_examples(events.parts(), STUDIES[study], tally=tally)
    assert (len(examples), examples.labels.sum(), tally.unknown_levels) == (rows, positive, strange)
    assert not +tally.implausible + tally.unreadable
    absent = ["No record has these variables: cholesterol"] * path.endswith(".data")
    assert [problem.partition(".")[0] for problem in problems(STUDIES[study], tally, events.findings)] == absent
