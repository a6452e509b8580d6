"""What a saved run has for a paper, and that its words follow what the run really did."""

import json
import math
import re
from dataclasses import replace

import pytest

from tests.coordinator.paper.calculator import rows_in
from tests.coordinator.report.runs import outcome_of, run
from wardfed.errors import UserError
from wardfed.history import History
from wardfed.reporting.notation import Notation
from wardfed_coordinator.paper.folder import NOT_COVERED
from wardfed_coordinator.report.page import sections_in
from wardfed_coordinator.runs.outputs import check_run_folder


@pytest.fixture
def saved(tmp_path):
    def files_of(outcome):
        outcome.save(tmp_path)
        return {path.name: path.read_text(encoding="utf-8") for path in (tmp_path / "paper").iterdir()}

    return files_of


@pytest.mark.parametrize("kind", ["binary", "feasibility", "hostile"])
def test_every_table_and_plot_of_the_report_has_a_file_that_results_links_to(saved, kind):
    files = saved(outcome := outcome_of(kind))
    sections = sections_in(outcome.summary(), Notation(outcome.result.study))
    linked = set(re.findall(r"(?<!\\)\]\((.*?)\)", files["results.md"]))
    assert len(linked) == sum(len(section.tables) + len(section.plots) for section in sections) > 1
    assert linked == {name for name in files if not name.endswith(".md") and not name.startswith("equation")}
    assert ("model-card.md" in files) == ("equation-terms.csv" in files) == outcome.result.study.trains
    assert not any(NOT_COVERED in text for text in files.values())


def test_the_csv_has_the_summarys_numbers(saved):
    files = saved(outcome := outcome_of("binary"))
    headings, *rows = rows_in(files["figures.csv"].encode())
    auroc = next(dict(zip(headings, row, strict=True)) for row in rows if row[0] == "AUROC")
    assert {end: float(auroc[end]) for end in ("estimate", "low", "high")} == outcome.evaluation["figures"]["auroc"]


def test_without_privacy_every_file_says_so(saved):
    files = saved(outcome_of("no privacy"))
    assert {name[-3:] for name in files} == {"csv", "svg", ".md"}
    assert all(NOT_COVERED in text for text in files.values())
    assert "no ε covers" in files["methods.md"] and not re.search(
        "noised hist|privacy noise|DP-SGD|clip norm", files["methods.md"]
    )


def test_a_comparison_changes_no_file(saved):
    outcome = outcome_of("compared")
    assert outcome.comparison and saved(outcome) == saved(replace(outcome, comparison=None))


def test_the_methods_have_the_runs_own_settings_and_are_in_the_report(saved):
    outcome = run(
        task={"include": {"x": {"between": [-0.9, 2]}}},
        patients=900,
        training={"rounds": 3, "sample_rate": 0.25, "learning_rate": None, "clip_norm": None},
        privacy={"epsilon": 3, "delta": 1e-6, "colluders": 2},
    )
    methods, (clip_norm, _, step) = saved(outcome)["methods.md"], outcome.model.scorer.settings.tolist()
    for fact in (
        "3 sites (site-1, site-2 and site-3)",
        "x is from -0.9 to 2",
        "ward (3 levels)",
        "for 3 rounds",
        "rate of 0.25",
        f"clip norm ({clip_norm:.3g}) and first step size ({step:.3g})",
        "about 50%",
        f"ε = {outcome.result.privacy.epsilon} and δ = 0.000001",
        "up to 2 of the sites",
        "privacy loss distributions",
        outcome.result.study.digest.hex(),
    ):
        assert fact in methods and fact in outcome.report().partition('id="methods"')[2]


def test_the_methods_tell_of_what_was_lost_and_who_was_absent(saved):
    methods = saved(outcome_of("troubled"))["methods.md"]
    for fact in ("site-3 missed 4 of the 7 rounds", "7 rounds of the 8 planned", "was not evaluated", "CKKS"):
        assert fact in methods
    whole = outcome_of("binary")
    methods = saved(replace(whole, history=History.whole(len(whole.plan.sums), ["site-1", "site-3"])))["methods.md"]
    assert "2 sites (site-1 and site-3), of 3 that were asked" in methods


def test_a_simulation_does_not_pass_for_a_study_of_hospitals(saved):
    files = saved(replace(outcome_of("binary"), is_simulated=True))
    for name in ("methods.md", "model-card.md"):
        assert "one data set was split among 3 sites" in files[name] and "federated study of 3" not in files[name]


@pytest.mark.parametrize(
    ("ended_at", "date"), [(1_709_251_199, "2024-02-29"), (0, None), (-5, None), (math.nan, None), (1e300, None)]
)
def test_the_date_is_that_of_the_runs_end_and_never_todays(tmp_path, ended_at, date):
    replace(outcome_of("feasibility"), ended_at=ended_at).save(tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert json.loads((tmp_path / "summary.json").read_text())["date"] == date
    assert set(re.findall(r"\d{4}-\d\d-\d\d", page)) == ({date} if date else set())


def test_somebodys_own_paper_folder_is_not_written_into(tmp_path):
    (tmp_path / "paper").mkdir()
    with pytest.raises(UserError, match="paper exists"):
        check_run_folder(tmp_path)
