import json

import numpy as np
import polars as pl
import pytest

from tests.client.baseline.tables import NEVER, ward_table
from tests.support import ROOT, assert_mistake, wardfed
from wardfed.data.mapping import Mapping
from wardfed.errors import UserError
from wardfed_client.baseline.cross_validation import Plan, cross_validate
from wardfed_client.baseline.labelled_table import read_labelled_table
from wardfed_client.baseline.members import MEMBERS
from wardfed_client.baseline.stack import STACK
from wardfed_client.baseline.view import table_json

CM1 = ROOT.parent / "shared/data/nasa-cm1"
needs_cm1 = pytest.mark.skipif(not CM1.is_dir(), reason="NASA CM1 is not beside the checkout")
ARFF_HEADER = """% A ward
@relation ward
@attribute age numeric
@attribute ward {North,South,West}
@attribute lactate real
@attribute died {no,yes}
@data
"""


def read(path, label="died", id_column=None, **mapping):
    return read_labelled_table(path, label, id_column, Mapping(**mapping))


def written(folder, **changes):
    pl.DataFrame(ward_table() | changes).write_csv(path := folder / "ward.csv")
    return path


def assert_same(first, second):
    for name in ("features", "labels", "groups", "classes"):
        np.testing.assert_array_equal(getattr(first.rows, name), getattr(second.rows, name))


def test_numbers_keep_their_gaps_and_text_becomes_levels(tmp_path):
    rows, cells = read(written(tmp_path), " Died").rows, ward_table()
    expected = np.array([cells["age"], cells["lactate"]], dtype=np.float32).T
    np.testing.assert_array_equal(rows.features[:, :2], expected)
    assert sorted(rows.features[:, 2:].sum(0)) == sorted(map(cells["ward"].count, ("North", "South", "West")))
    assert (rows.classes, rows.counts.tolist()) == (["no", "yes"], [40, 20])


def test_every_kind_of_file_gives_the_same_rows(tmp_path):
    frame = pl.DataFrame(ward_table())
    frame.write_parquet(tmp_path / "a.parquet")
    frame.write_excel(tmp_path / "b.xlsx")
    (tmp_path / "c.arff").write_text(ARFF_HEADER + frame.write_csv(include_header=False, null_value="?"))
    report = frame[:, ::-1].write_csv(separator=";", decimal_comma=True, null_value="n/a", line_terminator="\r\n")
    (tmp_path / "d.csv").write_text("\ufeffWard report\r\n\r\n" + report.replace("yes", " YES.", 3))
    for path in sorted(tmp_path.iterdir()):
        assert_same(read(path), read(written(tmp_path)))


@pytest.mark.parametrize(
    ("name", "cells", "reason"),
    [
        ("record_id", [7 * row % 61 * 1000 for row in range(60)], "it is an id"),
        ("Unnamed: 0", [7 * row % 60 for row in range(60)], "numbers the rows"),
        ("name", [f"Person {row}" for row in range(60)], "free text"),
        ("hospital", 60 * ["St Anne"], "the same in every row"),
        ("empty", 60 * [None], "the same in every row"),
        ("", list(range(60)), "without a name"),
    ],
)
def test_columns_that_cannot_be_learnt_from_are_left_out_and_named(tmp_path, name, cells, reason):
    table = read(written(tmp_path, **{name: cells}))
    assert table.columns == ["age", "lactate", "ward"]
    assert reason in table.remarks[0]


def test_a_unit_beside_each_number_is_dropped_only_if_it_never_changes(tmp_path):
    ages = ward_table()["age"]
    assert_same(read(written(tmp_path, age=[f"{age} years" for age in ages])), read(written(tmp_path)))
    mixed = read(written(tmp_path, weight=20 * ["70 kg", "150 lb", "80 kg"]))
    assert "'weight' is read as categories" in mixed.remarks[0]


def test_stray_text_and_rows_without_a_label_are_reported(tmp_path):
    cells = ward_table()
    table = read(
        written(tmp_path, age=["old", ">90", *map(str, cells["age"][2:])], died=[*cells["died"][:-3], "", "?", None])
    )
    assert (np.isnan(table.rows.features[:, 0]).sum(), table.rows.features[1, 0]) == (1, 90)
    assert table.remarks == [
        "Rows without a label were left out: 3.",
        "In 'age', text such as 'old' counts as missing: 1 of its cells.",
    ]


@pytest.mark.parametrize(("column", "given"), [("Patient ID", None), ("who", "WHO")])
def test_a_patient_column_makes_groups_and_no_feature(tmp_path, column, given):
    table = read(written(tmp_path, **{column: [f"{'pP'[row // 30]}{row % 30}" for row in range(60)]}), id_column=given)
    assert table.columns == ["age", "lactate", "ward"]
    assert table.rows.groups[:30].tolist() == table.rows.groups[30:].tolist()
    assert len(set(table.rows.groups)) == 30


@pytest.mark.parametrize(
    ("labels", "positive"),
    [
        (["1", "1.0", "0"], "1"),
        (["TRUE", "true", "false"], "true"),
        (["dead", "well", "well"], "dead"),
        ([1, 1, 2], "2"),
    ],
)
def test_the_class_to_find_says_yes_or_is_the_rarer(tmp_path, labels, positive):
    rows = read(written(tmp_path, died=20 * labels)).rows
    assert rows.classes[1] == positive
    assert rows.labels[0] == (positive != "2")


def test_the_mapping_settles_a_doubtful_comma_and_leaves_out_columns(tmp_path):
    path = written(tmp_path, lactate=[f"1,{200 + row}" for row in range(60)])
    with pytest.raises(UserError, match=r"lactate.*decimals or thousands"):
        read(path)
    assert read(path, decimal_mark=",", ignore=["Age"]).rows.features[0, 0] == pytest.approx(1.2)


@pytest.mark.parametrize(
    ("changes", "options", "cause"),
    [
        ({}, {"label": "dide"}, "no column 'dide'. Did you mean 'died'?"),
        ({}, {"id_column": "mrn"}, "no column 'mrn'. Its header"),
        ({}, {"id_column": "died"}, "both the label and"),
        ({}, {"label": "age"}, "does not predict a number"),
        ({"died": 60 * ["no"]}, {}, "Every label in 'died' is 'no'"),
        ({"died": 60 * [None]}, {}, "no row with a value in 'died'"),
        ({"died": 57 * ["no"] + 3 * ["yes"]}, {}, "'yes' has 3, and each needs 10"),
        ({"mrn": 10 * list(range(6))}, {}, "'no' has 4, and each needs 10"),
        ({"mrn": [None, *range(59)]}, {}, "'mrn' is empty in 1 of"),
        ({"AGE": list(range(60))}, {}, "two columns of one name"),
        ({"age": 60 * [1], "ward": 60 * ["x"], "lactate": list(range(60))}, {}, "no column to learn from"),
    ],
)
def test_a_mistake_names_its_cause(tmp_path, changes, options, cause):
    with pytest.raises(UserError) as raised:
        read(written(tmp_path, **changes), **options)
    assert cause in str(raised.value)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.arff", "", "no @data"),
        ("a.arff", ARFF_HEADER, "no row with a value"),
        ("a.arff", ARFF_HEADER + "61,North,1,no\n62,North\n", "too short"),
        ("a.arff", ARFF_HEADER + "61,East,1,no\n", "East"),
        ("a.arff", ARFF_HEADER.replace("real", "string") + "61,North,a,no\n", "String attributes"),
        ("a.csv", "", "empty or damaged"),
        ("a.json", "{}", "is not a table"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, name, content, cause):
    (tmp_path / name).write_text(content)
    with pytest.raises(UserError, match=cause):
        read(tmp_path / name)


def test_json_has_each_model_with_and_without_tuning(tmp_path):
    table, plan = read(written(tmp_path)), Plan(folds=2, repeats=2, trials=0, trees=1)
    result = json.loads(json.dumps(table_json(table, plan, cross_validate(table.rows, plan, NEVER))))
    assert list(result["tuned"]) == list(result["untuned"]) == [*MEMBERS, STACK]
    first, second = (one["auroc"] for one in result["tuned"][STACK]["repeats"])
    assert result["tuned"][STACK]["mean"]["auroc"] == pytest.approx((first + second) / 2)
    assert result["tuned"][STACK]["spread"]["auroc"] == pytest.approx(abs(first - second) / 2**0.5)
    assert (result["positive"], result["majority_accuracy"]) == ("yes", pytest.approx(2 / 3))


def test_the_command_needs_no_site_leaves_no_file_and_prints_names_as_text(tmp_path):
    path = written(tmp_path, died=20 * ["[red]\x1b[2Jdead", "well", "well"], **{"\x1b]0;x\x07note": 60 * ["same"]})
    arguments = "--data", path, "--label", "died", "--folds", 2, "--repeats", 1, "--seconds", 1
    result = wardfed("site", "baseline", *arguments, cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    assert "\x1b" not in result.stdout
    assert all(text in result.stdout for text in ("[red]", "majority class", "0.667", "not covered by ε"))
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("arguments", [["--data", "a.csv"], ["first", "--folds", 3]])
def test_the_two_uses_are_not_mixed(arguments):
    assert_mistake(wardfed("site", "baseline", *arguments), "Give either MODEL, or --data")


@needs_cm1
def test_cm1_is_the_same_as_arff_and_as_csv():
    as_arff, as_csv = (read(CM1 / name, "defects") for name in ("cm1.arff", "cm1.csv"))
    assert_same(as_arff, as_csv)
    distinct = pl.read_csv(CM1 / "cm1.csv").drop("defects").n_unique()
    assert (as_csv.rows.features.shape, as_csv.rows.counts[1], len(set(as_csv.rows.groups))) == (
        (498, 21),
        49,
        distinct,
    )


@needs_cm1
@pytest.mark.long
def test_on_cm1_the_stack_is_within_the_spread_of_its_best_member():
    result = cross_validate(read(CM1 / "cm1.arff", "defects").rows, Plan(folds=5, repeats=3, trials=32), NEVER)
    for models in (result.untuned, result.tuned):
        assert models[STACK].mean.auroc > 0.7
        for figure in ("auroc", "recall"):
            best = max(getattr(models[name].mean, figure) for name in MEMBERS)
            assert getattr(models[STACK].mean, figure) >= best - getattr(models[STACK].spread, figure)
