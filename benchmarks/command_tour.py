"""A consortium's life, command by command: from its founding to a pulled model and a revoked site."""

import json
import re
import shutil
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from benchmarks.command_timer import Timer

SITES = ("north", "south", "west")
STUDY = "heart-disease"


class Ports(NamedTuple):
    aggregator: str
    aggregator_health: str
    site_health: list[str]
    metrics: list[str]  # The aggregator's, then each site's.

    @property
    def settings(self) -> dict[str, str]:
        """Only the first site is asked for its health."""
        return {"WARDFED_SERVER_HEALTH": self.aggregator_health, "WARDFED_SITE_HEALTH": self.site_health[0]}


def tour(timer: Timer, root: Path, records: Path, ports: Ports) -> None:
    coordinator, hub, *sites = folders = [root / name for name in ("coordinator", "hub", *SITES)]
    for folder in folders:
        folder.mkdir()
    timer.repeated(root, "--help")
    timer.repeated(root, "study list")
    timer.repeated(root, "study networks")
    timer.once(root, f"study new {STUDY}")
    timer.repeated(root, f"study plan {STUDY}")
    _enrol(timer, coordinator, hub, sites, records, ports.aggregator)
    timer.once(sites[0], "study new --from records.csv --outcome heart_disease")
    timer.costs["study new --from"] = [timer.costs["study new"].pop()]
    with ExitStack() as services:
        services.enter_context(timer.service(hub, "server run", "Listening", WARDFED_SERVER_METRICS=ports.metrics[0]))
        for site, metrics, health in zip(sites, ports.metrics[1:], ports.site_health, strict=True):
            settings = {"WARDFED_SITE_METRICS": metrics, "WARDFED_SITE_HEALTH": health}
            services.enter_context(timer.service(site, "site run", "Connected", **settings))
        timer.repeated(hub, "server health")
        timer.repeated(sites[0], "site health")
        _train(timer, coordinator, sites)
        _change_minds(timer, coordinator, sites[0])
    timer.once(coordinator, "export runs/first/model --out model.onnx")
    timer.once(sites[0], "site finetune first")
    timer.once(sites[0], "site baseline first --trials 0")


def _enrol(timer: Timer, coordinator: Path, hub: Path, sites: list[Path], records: Path, aggregator: str) -> None:
    timer.once(coordinator, f"consortium init benchmark --aggregator {aggregator}")
    timer.once(coordinator, "consortium invite hub --role aggregator")
    timer.once(coordinator, f"consortium invite {' '.join(SITES)}")
    timer.once(hub, "server init ../coordinator/hub.invitation")
    for site in sites:
        shutil.copy(records, site / "records.csv")
        timer.once(site, f"site init ../coordinator/{site.name}.invitation --data records.csv")
    timer.once(coordinator, "consortium sign " + " ".join(f"../{name}/{name}.request" for name in ("hub", *SITES)))
    timer.once(hub, "server trust ../coordinator/members.toml")
    for site in sites:
        timer.once(site, "site trust ../coordinator/members.toml")


def _train(timer: Timer, coordinator: Path, sites: list[Path]) -> None:
    brief = "--set training.rounds=2 --set trees.rounds=7 --set trees.per_round=57"  # As many trees, in fewer sums.
    (digest,) = re.findall("[0-9a-f]{64}", timer.once(coordinator, f"run start {STUDY} --name first {brief}"))
    for site in sites:
        _await_proposal(timer, site, "first")
        timer.once(site, f"site approve {digest} --yes")
    timer.once(coordinator, "run watch first")
    timer.costs.pop("run watch")  # That was the time of the training.
    timer.repeated(coordinator, "run watch first")
    summary = json.loads(timer.once(coordinator, "run pull first --json"))
    if summary["rounds"] != summary["rounds_planned"]:
        raise AssertionError("the run lost rounds")
    for command in ("status", "budget", "audit"):
        timer.repeated(sites[0], f"site {command}")


def _change_minds(timer: Timer, coordinator: Path, site: Path) -> None:
    timer.once(site, "site withdraw first")
    timer.once(coordinator, f"run start {STUDY} --name second --set privacy.epsilon=1")
    _await_proposal(timer, site, "second")
    for command in ("pause", "resume", "cancel"):
        timer.once(coordinator, f"run {command} second")
    timer.once(site, "site decline second")
    timer.repeated(coordinator, "run list")
    timer.repeated(site, "site renew")
    timer.once(coordinator, f"consortium revoke {SITES[-1]}")
    timer.once(coordinator, "consortium catch-up members.toml")


def _await_proposal(timer: Timer, site: Path, run: str) -> None:
    if not any(run in timer.once(site, "site studies") for _ in range(100)):
        raise AssertionError(f"the run {run} never reached {site.name}")
