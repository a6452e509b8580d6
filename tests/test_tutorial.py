"""The tutorial, command by command as written, against the output that it shows."""

import json
import re

import polars as pl
from sklearn.metrics import roc_auc_score

from tests.guides import Reader
from tests.support import ROOT


def without_figures(text):
    """For output that depends on the noise."""
    return re.sub(r"\d+([.,]\d{3,})?", "#", text)


def test_the_tutorial_leads_from_a_table_to_a_report_and_predictions(tmp_path):
    reader = Reader("tutorial.md", folder := tmp_path / "reader", CHECKOUT=str(ROOT))
    page = (ROOT / "docs/tutorial.md").read_text()
    rows, account, cost, forecast, score, predictions = re.findall(r"```(?:csv|text)\n(.*?)```", page, re.DOTALL)

    reader.types("make_discharges.py")
    assert (folder / "discharges.csv").read_text().startswith(rows)
    assert reader.types("study new").startswith(account)
    assert not re.search("burns|second_stay_days", (folder / "study.toml").read_text())
    plan = reader.types("study plan")
    assert cost in plan
    assert forecast in plan

    assert without_figures(score) in without_figures(reader.types("simulate"))
    summary = json.loads((folder / "first/summary.json").read_text())
    assert (summary["sites"], len(summary["signed_by"])) == (3, 3)
    assert f"ε = {summary['privacy']['epsilon']:.4f}" in cost
    report = (folder / "first/report.html").read_text()
    for words in ("The model is better than chance", "Calibration error", "Noise alone", "Privacy statement"):
        assert words in page
        assert words in report

    reader.types("predict")
    assert without_figures((folder / "risks.csv").read_text()).startswith(without_figures(predictions))
    table, risks = (pl.read_csv(folder / name) for name in ("discharges.csv", "risks.csv"))
    assert risks["id"].to_list() == table["patient_id"].to_list()
    assert 0.68 < roc_auc_score(table["readmitted"] == "yes", risks["probability"]) < 0.8  # A leak would reach 1.
    assert reader.untyped == []
