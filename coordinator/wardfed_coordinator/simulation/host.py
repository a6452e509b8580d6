"""Runs services as child processes: `python -m wardfed_coordinator.simulation.host MODULE`.

It imports the service once and forks, which spares each site the seconds that torch takes to load. One
line on standard input names the services' folders. It ends, with all of them, when any of them ends or
when standard input closes, which happens however the simulation dies.
"""

import gc
import importlib
import json
import multiprocessing
import os
import shutil
import sys
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import wait
from pathlib import Path

from wardfed.errors import Refusal
from wardfed_coordinator.simulation.service_log import cause_of_end, keep_log_in
from wardfed_proto.launch import run_service


def main(service_module: str, scratch: str, study_file: str | None = None) -> None:
    """Runs the module's `serve` in a child process for each folder named on standard input, until one ends.

    `scratch` is deleted if standard input closes. A `study_file` is planned once, before the children start.
    """
    gc.disable()  # Collections take a quarter of the imports' time, and would make each child copy what it shares.
    serve = importlib.import_module(service_module).serve
    if study_file:
        _plan_for_all_sites(Path(study_file).read_bytes())
    gc.freeze()
    gc.enable()
    folders = [Path(folder) for folder in json.loads(sys.stdin.readline() or "[]")]
    processes = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    services = [processes.Process(target=_run, args=(serve, folder), name=folder.name) for folder in folders]  # type: ignore[attr-defined]
    for service in services:
        service.start()
    ended = wait([sys.stdin.fileno(), *(service.sentinel for service in services)])
    for service in services:
        service.kill()
        service.join()
    # A user's mistake comes first, and needs no more words than its own.
    failed = [(service, folder) for service, folder in zip(services, folders, strict=True) if service.sentinel in ended]
    if failed:
        service, folder = min(failed, key=lambda pair: pair[0].exitcode != 2)
        what = "" if service.exitcode == 2 else f"{service.name} ended unexpectedly, with status {service.exitcode}. "
        print(f"Error: {what}{cause_of_end(folder)}".rstrip(), file=sys.stderr)
    if sys.stdin.fileno() in ended:
        shutil.rmtree(scratch, ignore_errors=True)  # It holds records, and a killed simulation leaves it.
    os._exit(2 if any(service.exitcode == 2 for service, _ in failed) else 1)


def _run(serve: Callable[[Path], None], folder: Path) -> None:
    keep_log_in(folder)
    run_service(serve, folder)


def _plan_for_all_sites(study: bytes) -> None:
    """Puts the plan in the cache that the sites inherit, so that they do not all work it out at once."""
    import torch
    from threadpoolctl import threadpool_limits

    from wardfed_client.config import Policy
    from wardfed_client.runs.admission import plan_of

    torch.get_num_threads()  # Its first call sets the number, which would undo the limit.
    # OpenMP hangs in a child if it has started threads before the fork. The simulation reports a faulty study.
    with threadpool_limits(1), suppress(Refusal):
        if (plan := plan_of(study, Policy())).site_releases and plan.study.training.algorithm == "fedavg":
            importlib.import_module("wardfed.privacy.optimizer")


if __name__ == "__main__":
    main(*sys.argv[1:])
