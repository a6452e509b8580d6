"""The check that a peer computed what wardfed does, and the peers themselves."""

import json
import subprocess
import sys

import numpy as np
import psutil
import pytest

from benchmarks import study as benchmark
from benchmarks.accuracy import dealt
from benchmarks.peers.environment import installed_peers
from benchmarks.peers.replay import replayed, write_job
from benchmarks.peers.step import Site
from tests.support import ROOT, study_for
from wardfed.data.synthetic import synthetic_icu_events
from wardfed.errors import UserError
from wardfed.learning.plan import Plan
from wardfed.modalities.examples import build_examples

pytestmark = pytest.mark.filterwarnings("ignore:Full backward hook")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="the peers are only run on Linux")


@pytest.fixture(scope="module")
def plan():
    return Plan.of(study_for(3, "training.rounds=3", *benchmark.STATED))


@pytest.fixture(scope="module")
def sites(plan):
    return dealt(build_examples(synthetic_icu_events(900), plan.study), 3)


def run_in_process(job, added=lambda vectors: np.sum(vectors, axis=0)):
    sites, befores = [Site(job, name) for name in job.sites], [None] * len(job.sites)
    for number in range(job.sums + 1):
        states, vectors = zip(*(site.step(number, one) for site, one in zip(sites, befores, strict=True)), strict=True)
        befores = [(state, added(vectors)) for state in states]
    return job


def test_opacus_arrives_at_wardfeds_weights(tmp_path, plan, sites):
    replay = replayed(run_in_process(write_job(tmp_path / "job", plan, sites)), plan, sites)
    assert replay.epsilon == pytest.approx(1.6, abs=0.02)
    assert replay.model.network().wide.weight.any()


def test_a_peer_that_loses_a_site_is_caught(tmp_path, plan, sites):
    job = run_in_process(write_job(tmp_path / "job", plan, sites), lambda vectors: np.sum(vectors[1:], axis=0))
    with pytest.raises(AssertionError, match="weights differ"):
        replayed(job, plan, sites)


@pytest.mark.parametrize(
    ("key", "factor", "complaint"),
    [("noise_multiplier", 0.85, "noise on the gradients"), ("sample_rate", 0.6, "sampled patients at")],
)
def test_a_peer_that_does_less_is_caught(tmp_path, plan, sites, key, factor, complaint):
    job = write_job(tmp_path / "job", plan, sites)
    job.settings["gradient"][key] *= factor
    with pytest.raises(AssertionError, match=complaint):
        replayed(run_in_process(job), plan, sites)


def test_a_study_that_the_peers_cannot_follow_is_refused(tmp_path, sites):
    with pytest.raises(UserError, match="only do"):
        write_job(tmp_path / "job", Plan.of(study_for(3, "training.algorithm=fedavg", "training.rounds=1")), sites)


WITH_AN_ORPHAN = """
import sys
from pathlib import Path
from benchmarks.peers.processes import Processes

with Processes() as processes:
    processes.start("sh", "-c", "(setsid sleep 600 & echo $! > draft; mv draft orphan); sleep 600")
    processes.wait_until(Path("orphan").exists)
    print(int(Path("orphan").read_text()), flush=True)
    processes.wait_until(lambda: False)
"""


@linux_only
def test_no_process_outlives_a_benchmark_that_dies(tmp_path):
    command = [sys.executable, "-c", f"import sys; sys.path.insert(0, {json.dumps(str(ROOT))}){WITH_AN_ORPHAN}"]
    with subprocess.Popen(command, cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as launcher:
        orphan = psutil.Process(int(launcher.stdout.readline()))
        assert orphan.is_running()
    assert launcher.returncode == 1
    assert not orphan.is_running()


@pytest.mark.long
@linux_only
def test_the_peers_compute_what_wardfed_does(tmp_path):
    try:
        programs = installed_peers()
    except UserError as error:
        pytest.skip(str(error))
    work, once = benchmark.synthetic(tmp_path, ["training.rounds=2"]), dict.fromkeys(benchmark.RUNS, 1)
    result = benchmark.compare(work, runs=once, most_rounds=once, programs=programs, scratch=tmp_path)
    for peer in once.keys() - {"wardfed"}:
        assert result[peer]["weight_error"] < 1e-3
        assert result[peer]["epsilon"] == pytest.approx(result["wardfed"]["epsilon"], abs=0.02)
    assert not [one for one in psutil.process_iter(["cwd"]) if (one.info["cwd"] or "").startswith(str(tmp_path))]
