"""The `wardfed` command, as a user runs it."""

import json
import os
import re
import signal
import socket
import subprocess

import polars as pl
import psutil
import pytest
from sklearn.metrics import roc_auc_score

from tests.services import scrape
from tests.support import WARDFED, assert_mistake, eventually, wardfed
from wardfed_coordinator.simulation.simulator import Ports


def simulate(data, out, *options):
    result = wardfed("simulate", "icu-mortality", "--data", data, "--format", "physionet-2012", "--out", out, *options)
    assert result.returncode == 0, result.stderr
    return json.loads((out / "summary.json").read_text())


@pytest.fixture(scope="module")
def run(stays_folder, tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "first"
    return out, simulate(stays_folder, out, "--sites", 3, "--set", "training.rounds=8")


def test_the_summary_states_the_run_and_agrees_with_the_plan(run):
    _, summary = run
    assert (summary["sites"], summary["rounds"]) == (3, 8)
    privacy = summary["privacy"]
    assert 1.55 < privacy["epsilon"] <= 1.6
    assert (privacy["delta"], privacy["unit"], privacy["colluders"]) == (1e-5, "patient", 1)
    assert [(one["name"], one["population"], one["count"]) for one in privacy["releases"]] == [
        ("statistics", "train", 1),
        ("gradient", "train", 8),
        ("evaluation", "holdout", 1),
    ]
    plan = wardfed("study", "plan", "icu-mortality", "--sites", 3, "--set", "training.rounds=8").stdout
    for figure in (f"{summary['parameters']:,}", privacy["epsilon"], privacy["releases"][1]["noise_multiplier"]):
        assert f"{figure}" in plan
    planned = [1e6 * float(figure) for figure in re.findall(r"([\d.]+) MB", plan)]
    assert planned == pytest.approx([summary["bytes_up"], summary["bytes_down"]], rel=0.2)


def test_predict_needs_no_outcomes_and_keeps_the_sources_ids(run, stays_folder, tmp_path):
    out = tmp_path / "risk.csv"
    assert wardfed("predict", run[0] / "model", "--data", stays_folder / "set-a", "--out", out).returncode == 0
    predictions = pl.read_csv(out)
    assert predictions.columns == ["id", "probability"]
    assert predictions["id"].to_list() == list(range(1, 601))
    assert predictions["probability"].is_between(0, 1).all()


def test_predict_keeps_ids_as_text_and_overwrites_only_predictions(run, events, tmp_path):
    data, out = tmp_path / "events.parquet", tmp_path / "risk.csv"
    events.filter(subject_id="1").with_columns(subject_id=pl.lit("=1+1")).write_parquet(data)
    predict = "predict", run[0] / "model", "--data", data, "--format", "events", "--out"
    out.write_text("id,probability\n")
    assert wardfed(*predict, out).returncode == 0
    assert pl.read_csv(out)["id"].to_list() == ["'=1+1"]
    assert_mistake(wardfed(*predict, data), "not an earlier prediction file")


def test_training_without_privacy_is_marked(stays_folder, tmp_path):
    summary = simulate(stays_folder, tmp_path, "--no-privacy", "--split", "by:ICUType", "--sites", 4)
    assert summary["privacy"]["epsilon"] is None
    assert "not covered by ε" in summary["privacy"]["note"]
    assert json.loads((tmp_path / "model/model.json").read_text())["covered_by_epsilon"] is False


@pytest.mark.long
def test_names_that_match_nothing_are_reported(events, tmp_path):
    data = tmp_path / "events.parquet"
    events.with_columns(pl.col("code").replace("heart_rate", "beats")).write_parquet(data)
    options = "--format", "events", "--in-process", "--set", "training.rounds=1"
    notes = wardfed("simulate", "icu-mortality", "--data", data, "--out", tmp_path, *options).stderr
    assert re.search("No record has.*heart_rate", notes)
    assert re.search("does not use.*'beats'", notes)


def test_a_new_study_is_listed_written_and_never_overwritten(tmp_path):
    assert "icu-mortality" in wardfed("study", "list").stdout
    assert wardfed("study", "new", "icu-mortality", cwd=tmp_path).returncode == 0
    assert "only ε protects it" in wardfed("study", "plan", "icu-mortality.toml", "--sites", 2, cwd=tmp_path).stdout
    assert_mistake(wardfed("study", "new", "icu-mortality", cwd=tmp_path), "exists already")


def test_mistakes_exit_with_status_2_and_their_cause(run, stays_folder, tmp_path):
    def attempt(*options):
        return wardfed("simulate", "icu-mortality", "--data", stays_folder, "--out", tmp_path / "run", *options)

    assert_mistake(attempt("--set", "privacy.epsilom=1"), "did you mean 'epsilon'")
    assert_mistake(attempt("--set", "privacy.colluders=5"), "at least 6 sites")
    assert_mistake(attempt("--sites", 1), "--sites")
    assert_mistake(attempt("--data", tmp_path / "absent"), "does not exist")
    assert_mistake(attempt("--out", run[0]), "earlier result")
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        assert_mistake(attempt("--port", port), f"Port {port} is in use")
        assert_mistake(attempt("--metrics-port", port), f"Port {port} is in use")
    assert_mistake(wardfed("study", "plan", "icu"), "neither a study file nor a template")
    assert_mistake(wardfed("predict", tmp_path, "--data", tmp_path, "--out", tmp_path / "x"), "not a model folder")
    assert not (tmp_path / "run").exists()


def is_training(address):
    try:
        return scrape(address)["wardfed_aggregator_sums_total",] > 0
    except OSError:
        return False


@pytest.mark.parametrize(
    ("stop", "status"),
    [
        ("ctrl-c", 130),
        ("ctrl-c while starting", 130),
        pytest.param("terminate", 143, marks=pytest.mark.long),
        pytest.param("kill", -9, marks=pytest.mark.long),
        pytest.param("kill a site", 1, marks=pytest.mark.long),
    ],
)
def test_no_process_and_no_record_is_left_behind(stays_folder, tmp_path, stop, status):
    metrics = Ports().addresses(0).dial
    options = "--sites", "2", "--set", "training.rounds=3000", "--metrics-port", metrics.split(":")[1]
    with psutil.Popen(
        [WARDFED, "simulate", "icu-mortality", "--data", stays_folder, "--out", tmp_path / "run", *options],
        env=os.environ | {"TMPDIR": str(tmp_path)},
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as simulation:
        try:
            eventually(lambda: len(simulation.children()) == 2 if "starting" in stop else is_training(metrics))
            children = simulation.children(recursive=True)
            if stop == "kill a site":
                simulation.children()[0].children()[0].kill()
            else:
                os.killpg(
                    simulation.pid, {"terminate": signal.SIGTERM, "kill": signal.SIGKILL}.get(stop, signal.SIGINT)
                )
            assert simulation.wait(timeout=30) == status
        finally:
            if simulation.is_running():
                simulation.kill()
        assert "Traceback" not in simulation.stderr.read()

    def survivors():
        return [child for child in children if child.is_running() and child.status() != psutil.STATUS_ZOMBIE]

    if stop == "kill":
        eventually(lambda: not survivors())
    assert survivors() == []
    assert list(tmp_path.glob("wardfed-*")) == []


@pytest.mark.long
def test_the_demo_says_it_is_synthetic_and_ends_with_scores_and_epsilon(tmp_path):
    result = wardfed("demo", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "synthetic" in result.stdout
    sites = re.findall(r"site-\d alone\D*([\d,]+) +(0\.\d{3}) +([+-]0\.\d{3})", result.stdout)
    sizes = [int(patients.replace(",", "")) for patients, _, _ in sites]
    assert (len(sites), sum(sizes), sizes[0] > 10 * sizes[-1]) == (5, 12_000, True)
    assert (together := float(re.search(r"all together.* (0\.\d{3})", result.stdout)[1])) > 0.8
    assert all(float(alone) + float(gain) == pytest.approx(together) for _, alone, gain in sites)
    assert "ε = 1.6" in result.stdout.splitlines()[-1]


@pytest.mark.long
@pytest.mark.parametrize(("algorithm", "least_auroc"), [("fedsgd", 0.85), ("fedavg", 0.83)])
def test_real_stays_through_real_services(real_stays, tmp_path, algorithm, least_auroc):
    """Scores the training stays: this checks the plumbing, and `benchmarks accuracy` the model."""
    summary = simulate(real_stays, tmp_path, "--sites", 5, "--set", f"training.algorithm={algorithm}")
    assert summary["privacy"]["epsilon"] <= 1.6
    assert wardfed("predict", tmp_path / "model", "--data", real_stays, "--out", tmp_path / "risk.csv").returncode == 0
    outcomes = pl.read_csv(real_stays / "Outcomes-*.txt")
    scored = pl.read_csv(tmp_path / "risk.csv").join(outcomes, left_on="id", right_on="RecordID")
    assert len(scored) == 8000
    assert len(scored := scored.drop_nulls("probability")) > 7980  # A few stays have nothing measured.
    assert roc_auc_score(scored["In-hospital_death"], scored["probability"]) > least_auroc


@pytest.mark.long
def test_the_demo_on_real_stays(real_stays):
    result = wardfed("demo", "--data", real_stays)
    assert "synthetic" not in result.stdout
    assert float(re.search(r"all together.* (0\.\d{3})", result.stdout)[1]) > 0.82
