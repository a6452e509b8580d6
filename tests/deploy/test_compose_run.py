"""docker-compose.yml at work, in namespaces."""

import json
import signal
import time
from itertools import permutations
from pathlib import Path

import pytest

from tests.deploy.stack import SERVICES, Stack
from tests.support import eventually
from wardfed.results.model import TrainedModel

pytestmark = pytest.mark.usefixtures("namespaces")

SITES = ["site-1", "site-2", "site-3"]
MEMBERS = ["aggregator", *SITES]
DELAY_SECONDS = 0.1
CONNECT = "import socket, sys; socket.create_connection((sys.argv[1], 9465), timeout=1)"
FETCH = """
import sys, time, urllib.request
began = time.monotonic()
print(urllib.request.urlopen(sys.argv[1]).read().decode())
print(time.monotonic() - began, file=sys.stderr)
"""


def finished_run(stack):
    """Its summary, once the coordinator and every site hold the same model."""
    coordinator = stack.processes["coordinator"]
    eventually(lambda: coordinator.poll() is not None or not all(map(stack.is_running, MEMBERS)), 300)
    assert coordinator.poll() == 0
    folder = max(stack.volume("coordinator").glob("coordinator/runs/*"))
    summary = json.loads((folder / "summary.json").read_text())
    assert summary["rounds"] == summary["rounds_planned"] > 0
    assert summary["signed_by"] == SITES
    for site in SITES:
        kept = {TrainedModel.load(model).digest.hex() for model in stack.volume(site).glob("site/models/*")}
        assert summary["model_digest"] in kept
    return summary


def keys_in(stack):
    files = (path for path in stack.volume("").rglob("*") if path.is_file())
    return {
        str(path.relative_to(stack.volume(""))): path.read_bytes()
        for path in files
        if b"PRIVATE KEY" in path.read_bytes()
    }


def assert_clean_stop(stack):
    assert stack.stop() == dict.fromkeys([*MEMBERS, "prometheus"], 0)
    for name in stack.processes:
        assert "Traceback" not in stack.log(name)


def assert_confined(stack, name):
    process = Path(f"/proc/{stack.processes[name].pid}")
    status = dict(line.split(":\t") for line in (process / "status").read_text().splitlines() if ":\t" in line)
    assert "0" not in status["Uid"].split()
    assert (int(status["CapBnd"], 16), status["NoNewPrivs"]) == (0, "1")
    for path in ["/new", "/inbox/new", *["/records/new"] * (name in SITES)]:
        assert "Read-only file system" in stack.run(name, "touch", path).stderr


def assert_apart(stack):
    network = stack.network

    def reaches(source, site):
        return stack.run(source, "python", "-c", CONNECT, network.address(site, site)).returncode == 0

    assert all(reaches(site, site) for site in SITES)
    assert not any(reaches(*pair) for pair in permutations(SITES, 2))
    for router in (name for name in stack.processes if len(SERVICES[name].get("networks", [])) > 1):
        for site in SITES:
            network.ip(site, f"route replace default via {network.address(router, site)}")
        assert not any(reaches(*pair) for pair in permutations(SITES, 2))
        network.sysctl(router, "net.ipv4.ip_forward", 1)
        assert reaches("site-1", "site-2"), "so it was the file's setting that kept them apart"
        network.sysctl(router, "net.ipv4.ip_forward", 0)


def scraped(stack):
    answer = stack.run("site-1", "python", "-c", FETCH, "http://prometheus:9090/api/v1/query?query=up==1").stdout
    return {target["metric"]["instance"].partition(":")[0] for target in json.loads(answer)["data"]["result"]}


def test_up_enrols_the_members_and_finishes_the_study_with_the_sites_kept_apart(tmp_path):
    with Stack(tmp_path) as stack:
        assert not any(map(stack.is_healthy, ["aggregator", "site-1"]))
        began = time.monotonic()
        stack.up()
        print(f"The run took {finished_run(stack)['seconds']} s, and `up` {time.monotonic() - began:.0f} s.")
        for name in MEMBERS:
            assert stack.is_healthy(name)
            assert_confined(stack, name)
        assert keys_in(stack).keys() == {
            *(f"{site}/site/key.pem" for site in SITES),
            "aggregator/aggregator/key.pem",
            "coordinator/coordinator/key.pem",
            "coordinator/coordinator/authority-key.pem",
        }
        assert all(list(stack.volume(f"head-{number}").rglob("head.json")) for number in (1, 2, 3))
        eventually(lambda: scraped(stack) >= set(MEMBERS))
        assert_apart(stack)
        assert_clean_stop(stack)


@pytest.mark.long
def test_up_goes_on_from_a_broken_off_enrolment_or_run_and_can_be_repeated(tmp_path):
    with Stack(tmp_path) as stack:
        stack.up(*(name for name in SERVICES if name not in ("site-3", "grafana")))
        eventually(lambda: all((stack.volume(f"from-{name}") / f"{name}.request").exists() for name in MEMBERS[:3]))
        stack.kill()
        keys = keys_in(stack)
        # As if site-3 had died between making its ledger's file and its head.
        (draft := stack.volume("site-3") / "site.draft").mkdir()
        for file in ("site.toml", "ledger.sqlite"):
            (draft / file).touch()
        draft.chmod(0o777)

        stack.up()
        eventually(lambda: '"round": 2' in stack.log("site-3"))
        assert stack.stop()["coordinator"] == 128 + signal.SIGTERM

        digests = set()
        for _ in range(2):
            stack.up()
            digests.add(finished_run(stack)["model_digest"])
            assert_clean_stop(stack)
        assert len(digests) == 2
        assert keys_in(stack).items() > keys.items()
        assert stack.run("site-1", "wardfed", "site", "audit").returncode == 0


@pytest.mark.long
def test_the_study_finishes_with_100_ms_each_way_and_an_aggregator_without_torch(tmp_path, aggregator_environment):
    with Stack(tmp_path, {"aggregator": aggregator_environment}) as stack:
        stack.network.delay("aggregator", [7443, 9464], DELAY_SECONDS)
        stack.up()
        summary = finished_run(stack)
        assert stack.network.delayed_bytes() > summary["bytes_up"] + summary["bytes_down"] > 0
        round_trip = float(stack.run("site-1", "python", "-c", FETCH, "http://aggregator:9464/metrics").stderr)
        print(f"The run took {summary['seconds']} s, and a request {round_trip:.3f} s.")
        assert round_trip >= 2 * DELAY_SECONDS
        assert summary["seconds"] >= 2 * DELAY_SECONDS * summary["rounds"]
        assert "No module named" in stack.run("aggregator", "python", "-c", "import torch").stderr
        assert_clean_stop(stack)
