"""Whole runs through separately started services."""

import json
import shutil
import subprocess

import psutil
import pytest
from numpy._core._multiarray_umath import __cpu_dispatch__

from tests.services import Services, fetch, scrape
from tests.support import eventually, study_for
from wardfed.errors import RunFailed
from wardfed.models.saved import TrainedModel
from wardfed_coordinator.simulation.simulator import Ports

PLAIN_KERNELS = {
    "ATEN_CPU_CAPABILITY": "default",
    "NPY_DISABLE_CPU_FEATURES": " ".join(__cpu_dispatch__),
    "MKL_CBWR": "COMPATIBLE",
}
# In place of the third sum, the second goes back again.
TAMPER_ONCE = """
from wardfed.securesum.adding import EncryptedSum
honest, sums = EncryptedSum.to_blocks, []
EncryptedSum.to_blocks = lambda self: sums.append(honest(self)) or sums[-2 if len(sums) == 3 else -1]
"""


def site_models(services):
    return [TrainedModel.load(path.parent) for path in services.root.glob("sites/*/models/*/model.json")]


@pytest.fixture(scope="module", params=["fedsgd", pytest.param("fedavg", marks=pytest.mark.long)])
def finished(request, tmp_path_factory, events):
    """The sites start before the aggregator, one of them on other CPU kernels, and one sum is tampered with."""
    study = study_for(3, "training.rounds=10", f"training.algorithm={request.param}")
    with Services(tmp_path_factory.mktemp("consortium"), study, events) as services:
        services.start(
            "site-1", "import torch; print(torch.backends.cpu.get_cpu_capability(), flush=True)", **PLAIN_KERNELS
        )
        services.start("site-2")
        services.start("site-3")
        eventually(lambda: all("retrying" in services.log(name) for name in study.members))
        services.start("aggregator", TAMPER_ONCE)
        yield services, services.run()


def test_all_sites_and_the_coordinator_hold_one_model(finished):
    services, outcome = finished
    assert services.log("site-1").startswith("DEFAULT")
    assert [model.digest for model in site_models(services)] == [outcome.model.digest] * 3


def test_a_failed_check_began_a_new_epoch_and_cost_one_repeated_upload(finished):
    services, outcome = finished
    aggregator, site = scrape(services.addresses.aggregator_metrics), scrape(services.addresses.site_metrics[0])
    assert aggregator["wardfed_aggregator_key_epochs_total",] == 2
    assert site["wardfed_site_uploads_total",] == aggregator["wardfed_aggregator_sums_total",] + 1
    assert site["wardfed_site_phase_seconds_count", "train"] == aggregator["wardfed_aggregator_sums_total",]
    assert site["wardfed_site_epsilon_reserved",] == outcome.model.privacy.epsilon


def test_reported_bytes_are_what_the_sites_counted(finished):
    services, outcome = finished
    sites = [scrape(address) for address in services.addresses.site_metrics]
    counted = [sum(site["wardfed_site_message_bytes_total", way] for site in sites) for way in ("up", "down")]
    assert counted == [outcome.bytes_up, outcome.bytes_down]


def test_the_aggregator_stores_nothing_and_keys_are_owner_only(finished):
    services, _ = finished
    stored = {path.name for path in services.folder("aggregator").iterdir()}
    assert stored == {"aggregator.toml", "authority.pem", "certificate.pem", "key.pem"}
    assert [path.stat().st_mode & 0o777 for path in services.root.rglob("key.pem")] == [0o600] * 4


@pytest.mark.skipif(not shutil.which("prometheus"), reason="needs Prometheus")
def test_a_real_prometheus_scrapes_every_service(finished, tmp_path):
    services, _ = finished
    targets = [services.addresses.aggregator_metrics, *services.addresses.site_metrics]
    job = {"job_name": "wardfed", "scrape_interval": "1s", "static_configs": [{"targets": targets}]}
    (tmp_path / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    address = Ports().addresses(0).dial
    options = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={address}"]

    def total(query):
        try:
            series = json.loads(fetch(f"http://{address}/api/v1/query?query={query}"))["data"]["result"]
        except OSError:
            return None
        return sum(float(one["value"][1]) for one in series)

    with subprocess.Popen(["prometheus", *options], cwd=tmp_path, stderr=subprocess.DEVNULL) as prometheus:
        try:
            eventually(lambda: total("up") == 4)
            assert total("wardfed_aggregator_connected_sites") == 3
            assert total("wardfed_site_epsilon_budget") == pytest.approx(3 * 1.6)
        finally:
            prometheus.kill()


def test_a_rerun_past_the_budget_reaches_the_coordinator_as_a_code(finished):
    services, _ = finished
    with pytest.raises(RunFailed, match=r"site-\d stopped the run: .*\(OVER_BUDGET\)"):
        services.run()


def test_a_site_that_dies_fails_the_run_by_name_and_the_others_live_on(tmp_path, events):
    with Services(tmp_path, study_for(2, "training.rounds=3000"), events) as services:
        services.start_the_rest()
        with pytest.raises(RunFailed, match=r"site-2 stopped the run: its connection ended"):
            services.run(on_progress=lambda done: done > 3 and services.processes["site-2"].kill())
        assert [services.processes[name].poll() for name in ("aggregator", "site-1")] == [None, None]


@pytest.mark.long
def test_a_five_million_parameter_model_passes(tmp_path, events):
    study = study_for(2, "training.rounds=1", "training.sample_rate=0.1", "model.width=400", "model.layers=4")
    with Services(tmp_path, study, events) as services:
        services.start_the_rest()
        outcome = services.run()
    assert outcome.parameters > 5_000_000
    assert {model.digest for model in site_models(services)} == {outcome.model.digest}


@pytest.mark.long
def test_memory_and_metric_series_stay_flat_over_many_rounds(tmp_path, events):
    with Services(tmp_path, study_for(3, "training.rounds=500"), events) as services:
        services.start_the_rest()
        samples = {}

        def sample(done):
            if done >= 100 and (stage := done // 150) not in samples:
                memory = [psutil.Process(process.pid).memory_info().rss for process in services.processes.values()]
                endpoints = services.addresses.aggregator_metrics, *services.addresses.site_metrics
                samples[stage] = memory, [len(scrape(address)) for address in endpoints]

        services.run(on_progress=sample)
    assert samples[3][0] == pytest.approx(samples[0][0], rel=0.05)
    assert samples[3][1] == samples[0][1]
