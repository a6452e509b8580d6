"""The worked example of a trial, command by command as written, against the trial's own records."""

import csv
import json
import math
import tarfile
from xml.etree import ElementTree

import polars as pl
import pytest

from tests.guides import Reader
from tests.support import REAL_STAYS, ROOT

ARCHIVE = REAL_STAYS.parent / "cohorts/ist.tar.xz"


@pytest.mark.long
@pytest.mark.skipif(not ARCHIVE.exists(), reason="the International Stroke Trial is not beside the checkout")
def test_sites_by_country_give_table_1_survival_curves_and_the_trials_result(tmp_path):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    rows, example = pl.read_csv(table := tmp_path / "ist.csv", infer_schema_length=None), ROOT / "examples/stroke-trial"
    reader = Reader(example / "README.md", folder := tmp_path / "reader", IST=str(table), EXAMPLE=str(example))

    reader.types("simulate description")
    with (folder / "table-1/paper/table-1.csv").open(encoding="utf-8-sig") as file:
        table_1 = {row["Variable"]: row for row in csv.DictReader(file)}
    treated = rows.filter(RXASP="Y")
    for name, exact, within in [
        ("Patients", len(treated), 120),
        ("Age (years), median", treated["AGE"].median(), 1),
        ("Rconsc: alert", (treated["RCONSC"] == "F").mean(), 0.015),
    ]:
        assert float(table_1[name]["Rxasp: aspirin: estimate"]) == pytest.approx(exact, abs=within)
    curves = json.loads((folder / "table-1/summary.json").read_text())["description"]["survival"]["groups"]
    alive = 1 - ((treated["DIED"] == 1) & (treated["TD"] <= 180)).mean()  # Few were censored earlier.
    assert curves[1]["points"][-1]["estimate"] == pytest.approx(alive, abs=0.025)
    assert "aspirin" in "".join(ElementTree.parse(folder / "table-1/paper/survival-by-group.svg").getroot().itertext())

    reader.types("simulate associations")
    summary = json.loads((folder / "aspirin/summary.json").read_text())
    (effect,) = summary["coefficients"]
    assert (effect["term"], len(summary["signed_by"])) == ("rxasp=yes", 5)
    assert effect["low"] < math.log(872 / (9720 - 872) / (909 / (9715 - 909))) < effect["high"] < effect["low"] + 0.25
    assert reader.untyped == []
