"""A consortium of real processes on loopback, each started as its operator would."""

import os
import sys
import urllib.request

from numpy._core._multiarray_umath import __cpu_dispatch__
from prometheus_client.parser import text_string_to_metric_families

from tests import processes
from tests.support import edit_toml, wardfed
from wardfed.learning.plan import Plan
from wardfed.results.model import TrainedModel
from wardfed_client.decisions import keep_approval, present_cohort
from wardfed_client.folder import SiteFolder
from wardfed_coordinator.runs.control import Control
from wardfed_coordinator.runs.results import run_to_end
from wardfed_coordinator.runs.view import new_run_name
from wardfed_coordinator.simulation.consortium import AGGREGATOR, COORDINATOR, SITES, found_consortium, write_records
from wardfed_coordinator.simulation.simulator import Ports
from wardfed_coordinator.simulation.split_rule import SplitRule
from wardfed_coordinator.simulation.splits import split_events
from wardfed_proto.endpoints import dial

PLAIN_KERNELS = {
    "ATEN_CPU_CAPABILITY": "default",
    "NPY_DISABLE_CPU_FEATURES": " ".join(__cpu_dispatch__),
    "MKL_CBWR": "COMPATIBLE",
}
# Rounds on so few patients would be over before a test could strike.
PACED = """
import time
from wardfed_server.rounds.strategy import SecureAggregationStrategy
honest = SecureAggregationStrategy.configure_train
SecureAggregationStrategy.configure_train = lambda *given: time.sleep(0.05) or honest(*given)
"""


class Services:
    def __init__(self, root, study, events, runs=1, **aggregator_settings):
        self.root, self.study = root, study
        self.addresses = Ports().addresses(len(study.members))
        self.shares = split_events(events, study, SplitRule("iid"))
        self.registry = found_consortium(root, study, self.shares, self.addresses, runs)
        self.processes = {}
        edit_toml(self.folder("aggregator") / "aggregator.toml", **aggregator_settings)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for name in list(self.processes):
            self.kill(name)

    def folder(self, name):
        return self.root / {"aggregator": AGGREGATOR, "coordinator": COORDINATOR}.get(name, SITES / name)

    def site(self, name):
        return SiteFolder(self.folder(name))

    def configure(self, name, **changes):
        edit_toml(self.folder(name) / "site.toml", **changes)

    def reapprove(self, name, events=None):
        """The study, on the site's records as they are now, or on these."""
        folder = self.site(name)
        if events is not None:
            write_records(folder.path, events)
        approval = folder.ledger.read().decisions[self.study.digest.hex()]
        keep_approval(folder, approval, cohort := present_cohort(folder, self.study, approval.data_set))
        return cohort

    def command(self, name, *arguments, **options):
        return wardfed(*arguments, "--dir", self.folder(name), **options)

    def start(self, name, prelude="", **environment):
        """`prelude` is Python that runs first, to make the service misbehave."""
        program = f"{prelude}\nfrom wardfed_coordinator.cli import main; main()"
        arguments = "server" if name == "aggregator" else "site", "run", "--dir", self.folder(name)
        with (self.root / f"{name}.log").open("a") as log:
            self.processes[name] = processes.start(
                [sys.executable, "-c", program, *arguments],
                stdout=log,
                stderr=log,
                env=os.environ | {"OMP_NUM_THREADS": "1"} | environment,
            )
        return self.processes[name]

    def start_the_rest(self):
        for name in ["aggregator", *self.study.members]:
            if name not in self.processes:
                self.start(name)

    def kill(self, name):
        process = self.processes.pop(name)
        process.kill()
        process.wait()

    def log(self, name):
        return (self.root / f"{name}.log").read_text()

    def channel(self, identity=None):
        return dial(self.addresses.dial, identity or self.registry.identity())

    def control(self):
        return Control(self.registry, patience=60)

    def run(self, study=None, on_view=lambda view: None):
        with self.control() as control:
            return run_to_end(control, self.registry, Plan.of(study or self.study), new_run_name(), on_view)

    def model_digests(self, run="*"):
        paths = sorted(self.root.glob(f"sites/*/models/{run}/model.json"))
        return [TrainedModel.load(path.parent).digest for path in paths]


def scrape(address):
    text = fetch(f"http://{address}/metrics").decode()
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def fetch(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=10) as response:
        return response.read()
