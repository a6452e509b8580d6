"""A consortium of real processes on loopback, each started as its operator would."""

import os
import subprocess
import sys
import urllib.request

from prometheus_client.parser import text_string_to_metric_families

from wardfed.learning.plan import Plan
from wardfed_coordinator.control import run_study
from wardfed_coordinator.simulation.consortium import AGGREGATOR, SITES, found_consortium
from wardfed_coordinator.simulation.simulator import Ports
from wardfed_coordinator.simulation.split_rule import SplitRule
from wardfed_coordinator.simulation.splits import split_events
from wardfed_proto.endpoints import dial


class Services:
    def __init__(self, root, study, events, runs=1):
        self.root, self.study = root, study
        self.addresses = Ports().addresses(len(study.members))
        self.shares = split_events(events, study, SplitRule("iid"))
        self.consortium = found_consortium(root, study, self.shares, self.addresses, runs)
        self.processes = {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes.values():
            process.kill()
            process.wait()

    def folder(self, name):
        return self.root / (AGGREGATOR if name == "aggregator" else SITES / name)

    def start(self, name, prelude="", **environment):
        """`prelude` is Python that runs first, to make the service misbehave."""
        package = "wardfed_server" if name == "aggregator" else "wardfed_client"
        launch = ["-c", f"{prelude}\nimport {package}.__main__"] if prelude else ["-m", package]
        with (self.root / f"{name}.log").open("a") as log:
            self.processes[name] = subprocess.Popen(
                [sys.executable, *launch, self.folder(name)],
                stdout=log,
                stderr=log,
                env=os.environ | {"OMP_NUM_THREADS": "1"} | environment,
            )
        return self.processes[name]

    def start_the_rest(self):
        for name in ["aggregator", *self.study.members]:
            if name not in self.processes:
                self.start(name)

    def log(self, name):
        return (self.root / f"{name}.log").read_text()

    def channel(self, identity=None):
        return dial(self.addresses.dial, identity or self.consortium.coordinator)

    def run(self, study=None, on_progress=lambda done: None):
        with self.channel() as channel:
            plan = Plan.of(study or self.study)
            return run_study(channel, plan, self.consortium.coordinator, self.consortium.trust, on_progress)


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
