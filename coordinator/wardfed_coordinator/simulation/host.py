"""Runs services as child processes: `python -m wardfed_coordinator.simulation.host MODULE`.

It imports the service once and forks, which spares each site the seconds that torch takes to load. One
line on standard input names the services' folders. It ends, with all of them, when any of them ends or
when standard input closes, which happens however the simulation dies.
"""

import importlib
import json
import multiprocessing
import os
import shutil
import sys
from multiprocessing.connection import wait
from pathlib import Path

from wardfed_proto.launch import run_service


def main(service_module: str, scratch: str, *preloaded: str) -> None:
    serve = importlib.import_module(service_module).serve
    for module in preloaded:
        importlib.import_module(module)
    folders = [Path(folder) for folder in json.loads(sys.stdin.readline() or "[]")]
    processes = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    services = [processes.Process(target=run_service, args=(serve, folder), name=folder.name) for folder in folders]  # type: ignore[attr-defined]
    for service in services:
        service.start()
    ended = wait([sys.stdin.fileno(), *(service.sentinel for service in services)])
    for service in services:
        service.kill()
        service.join()
        if service.sentinel in ended and service.exitcode != 2:  # A user's mistake has its own message.
            print(f"Error: {service.name} ended unexpectedly, with status {service.exitcode}.", file=sys.stderr)
    if sys.stdin.fileno() in ended:
        shutil.rmtree(scratch, ignore_errors=True)  # It holds records, and a killed simulation leaves it.
    os._exit(2 if any(service.exitcode == 2 for service in services) else 1)


if __name__ == "__main__":
    main(*sys.argv[1:])
