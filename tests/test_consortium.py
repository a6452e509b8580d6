"""Whole runs through separately started services."""

import struct

import numpy as np
import polars as pl
import psutil
import pytest

from tests.services import PLAIN_KERNELS, Services, fetch, scrape
from tests.support import assert_mistake, eventually, study_for
from wardfed.errors import Code, RunFailed
from wardfed.securesum.ckks import UPLOAD_BLOCK_BYTES

# In place of the third sum, the second goes back again.
TAMPER_ONCE = """
from wardfed.securesum.adding import EncryptedSum
honest, sums = EncryptedSum.to_blocks, []
EncryptedSum.to_blocks = lambda self: sums.append(honest(self)) or sums[-2 if len(sums) == 3 else -1]
"""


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
    assert services.model_digests() == [outcome.model.digest] * 3


def test_a_failed_check_began_a_new_epoch_and_cost_one_repeated_upload(finished):
    services, outcome = finished
    aggregator, site = scrape(services.addresses.aggregator_metrics), scrape(services.addresses.site_metrics[0])
    assert aggregator["wardfed_aggregator_key_epochs_total",] == 2
    assert site["wardfed_site_uploads_total",] == aggregator["wardfed_aggregator_sums_total",] + 1
    assert site["wardfed_site_phase_seconds_count", "train"] == aggregator["wardfed_aggregator_sums_total",]
    assert site["wardfed_site_epsilon_spent", "records", "patient"] == outcome.model.privacy.epsilon


def test_reported_bytes_are_what_the_sites_counted(finished):
    services, outcome = finished
    sites = [scrape(address) for address in services.addresses.site_metrics]
    up, down = (sum(site["wardfed_site_message_bytes_total", way] for site in sites) for way in ("up", "down"))
    assert up == outcome.bytes_up
    # Each site was also sent the proposal once before the run, to decide on.
    assert (down - outcome.bytes_down) / 3 == pytest.approx(len(services.study.to_bytes()), abs=1000)


def test_the_aggregator_stores_nothing_of_the_model_and_keys_are_owner_only(finished):
    services, outcome = finished
    stored = b"".join(path.read_bytes() for path in services.folder("aggregator").iterdir())
    assert outcome.model.arrays[-32:] not in stored
    assert outcome.model.digest not in stored
    assert [path.stat().st_mode & 0o777 for path in services.root.rglob("*key.pem")] == [0o600] * 6


def test_a_second_service_in_one_folder_says_so(finished):
    assert_mistake(finished[0].command("site-1", "site", "run", timeout=60), "already")


def test_a_rerun_past_the_budget_reaches_the_coordinator_as_a_code(finished):
    services, _ = finished
    with pytest.raises(RunFailed, match=r"needs 3 of its 3 sites\. site-\d.*\(OVER_BUDGET\)"):
        services.run()


# The records hold these, and so does the text of the exception.
MARKED_ID, MARKED_TEXT, MARKED_VALUE = "MRN-7741903", "Zyxwv-Qponm", 123.4375
FAULT_IN_TRAINING = """
from wardfed.learning.local import LocalData
def losses(self, patients, **_):
    raise ValueError(open(__import__("os").environ["RECORDS"]).read())
LocalData.losses = losses
"""
WIRETAP = """
import os, wardfed_server.transport.links as links
honest = links.from_frames
def tapped(frame):
    with open(os.environ["WIRETAP"], "ab") as file:
        file.write(frame.SerializeToString())
    return frame
links.from_frames = lambda frames, limit: honest(map(tapped, frames), limit)
"""


def test_no_marked_value_reaches_the_aggregator_though_training_raises(tmp_path, events):
    with Services(tmp_path, study_for(4, "training.rounds=3"), events, deadline_seconds=2) as services:
        share = services.shares[0]
        marked = share.with_columns(
            subject_id=MARKED_ID + pl.col("subject_id"),
            text_value=pl.lit(MARKED_TEXT),
            numeric_value=pl.when(code="heart_rate").then(MARKED_VALUE).otherwise("numeric_value").cast(pl.Float32),
        )
        services.reapprove("site-1", marked)
        marked.filter(code="heart_rate").head().write_csv(tmp_path / "quoted.csv")
        services.start("site-1", FAULT_IN_TRAINING, RECORDS=str(tmp_path / "quoted.csv"))
        services.start("aggregator", WIRETAP, WIRETAP=str(tmp_path / "wiretap"))
        services.start_the_rest()
        refusals = set()
        outcome = services.run(on_view=lambda view: refusals.update(view.refusals.items()))
        addresses = services.addresses.aggregator_metrics, services.addresses.site_metrics[0]
        seen = [fetch(f"http://{address}/metrics") for address in addresses]
    assert ("site-1", Code.SITE_FAULT) in refusals
    assert "site-1" in outcome.history.spans[0].roster
    assert "ValueError" in services.log("site-1")
    files = [tmp_path / name for name in ("wiretap", "aggregator.log", "site-1.log", "sites/site-1/ledger.sqlite")]
    seen += [path.read_bytes() for path in [*files, *services.folder("aggregator").iterdir()]]
    assert len(seen[2]) > 10 * UPLOAD_BLOCK_BYTES
    as_text = [str(mark).encode() for mark in (MARKED_ID, MARKED_TEXT, MARKED_VALUE)]
    assert all(mark in (tmp_path / "quoted.csv").read_bytes() for mark in as_text)
    # One float32 alone would turn up in ciphertext by chance.
    as_numbers = [struct.pack("<d", MARKED_VALUE), struct.pack("<2f", MARKED_VALUE, MARKED_VALUE)]
    assert [mark for mark in as_text + as_numbers for content in seen if mark in content] == []


@pytest.mark.long
def test_a_five_million_parameter_model_passes(tmp_path, events):
    study = study_for(2, "training.rounds=1", "training.sample_rate=0.1", "model.width=400", "model.layers=4")
    with Services(tmp_path, study, events) as services:
        services.start_the_rest()
        outcome = services.run()
    assert outcome.plan.parameters > 5_000_000
    assert services.model_digests() == [outcome.model.digest] * 2


@pytest.mark.long
@pytest.mark.timeout(1800)
def test_memory_and_metric_series_stay_flat_over_a_thousand_rounds_with_ten_sites(tmp_path, events):
    with Services(tmp_path, study_for(10, "training.rounds=1000"), events) as services:
        services.start_the_rest()
        samples = {}

        def sample(view):
            if 100 <= view.round < 1000 and (stage := view.round // 99) not in samples:
                memory = [psutil.Process(process.pid).memory_info().rss for process in services.processes.values()]
                endpoints = services.addresses.aggregator_metrics, *services.addresses.site_metrics
                samples[stage] = np.array(memory), [len(scrape(address)) for address in endpoints]

        outcome = services.run(on_view=sample)
    growth = np.max([memory for memory, _ in samples.values()], axis=0) / samples[1][0] - 1
    print(f"{outcome.seconds:.0f} s. Growth: {growth.round(4)} from {samples[1][0] >> 20} MiB")
    assert outcome.rounds == 1000
    assert growth.max() < 0.05
    assert samples[10][1] == samples[1][1]
