import json

import polars as pl
import pytest

from tests.prediction.small_models import busy_model, small_events, small_study
from tests.support import assert_mistake, wardfed
from wardfed.errors import UserError
from wardfed_coordinator.commands.explain import explain

HOSTILE = "=cmd|\x1b[2J[red]x"


def prepared(folder, task):
    busy_model(small_study(task)).save(folder / "model")
    events = small_events(12).with_columns(pl.col("subject_id").replace("2", HOSTILE))
    events.write_parquet(folder / "events.parquet")
    return lambda **options: explain(folder / "model", str(folder / "events.parquet"), "events", **options)


@pytest.mark.parametrize("task", ["binary", "hourly", "regression", "multi-class", "survival"])
def test_the_files_are_complete_and_the_terminal_shows_ids_as_text(task, tmp_path, capsys):
    run = prepared(tmp_path, task)
    for name in ("why.csv", "why.json") * 2:
        run(out=tmp_path / name)
    explanations = json.loads((tmp_path / "why.json").read_text())["explanations"]
    table = pl.read_csv(tmp_path / "why.csv", infer_schema=False)
    sums = table.group_by("id", "hour", maintain_order=True).agg(pl.col("contribution").cast(float).sum())
    assert sums["contribution"].to_list() == pytest.approx([one["score"] for one in explanations], abs=1e-9)
    assert {one["id"] for one in explanations} - set(table["id"]) == {HOSTILE}
    assert f"'{HOSTILE}" in table["id"]
    assert not any(column.str.starts_with("=").any() for column in table)

    run(ids=[HOSTILE])
    shown, last = capsys.readouterr().out, [one for one in explanations if one["id"] == HOSTILE][-1]
    assert shown.startswith(r"=cmd|\x1b[2J[red]x")
    assert "\x1b" not in shown
    assert shown.count("Total") == 1
    assert f"{last['score']:+.2f}  Total" in shown
    assert f"{last['contributions'][0]['contribution']:+.2f}  {last['contributions'][0]['name']}" in shown

    run()
    shown = capsys.readouterr()
    assert shown.out.count("Total") == 10
    assert "first 10 of 12" in shown.err


def test_mistakes_are_named_and_no_other_file_is_overwritten(tmp_path):
    run = prepared(tmp_path, "binary")
    (records := tmp_path / "records.csv").write_text("id,age\n1,50\n")
    for options, message in (
        ({"out": records}, "not an earlier explanation file"),
        ({"out": tmp_path / "why.txt"}, "must end in .csv or .json"),
    ):
        with pytest.raises(UserError, match=message):
            run(**options)
    assert records.read_text() == "id,age\n1,50\n"
    data = "--data", tmp_path / "events.parquet", "--format", "events"
    assert_mistake(wardfed("explain", tmp_path / "model", *data, "--id", "1", "--id", "99"), "has the id '99'")
