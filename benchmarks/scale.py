"""The real aggregator's time and memory as the sites grow in number, with all of them uploading at once.

The aggregator is a process of its own, started anew for each case. `ratio` is an upload's size over the memory that a
further site takes, which would be at most 1 if uploads piled up. It needs Linux, for the peak of memory.
"""

import math
import re
import tempfile
import time
from argparse import Namespace
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from benchmarks.crowd import Crowd
from benchmarks.founding import AGGREGATOR, found
from benchmarks.markdown import print_table
from benchmarks.spreads import Spread
from wardfed.identity.certificates import Role
from wardfed.securesum.checks import block_count
from wardfed.securesum.ckks import SUM_BLOCK_BYTES, UPLOAD_BLOCK_BYTES
from wardfed_client.transport.connection import answer_calls
from wardfed_coordinator.runs.control import Control
from wardfed_coordinator.runs.view import RunView
from wardfed_coordinator.simulation.processes import host
from wardfed_coordinator.simulation.unattended import START_UP_SECONDS
from wardfed_proto.endpoints import dial
from wardfed_proto.v1 import protocol_pb2 as wire
from wardfed_proto.v1.control_pb2_grpc import ControlStub

SITES = (5, 20, 50, 100)
VALUES = 1_000_000
_RUN = "scale"


def run(options: Namespace) -> dict[str, Any]:
    rosters, rounds = (SITES[:2], 2) if options.quick else (SITES, 3)
    cases = [measure(VALUES, sites, rounds) for sites in rosters]
    larger = [] if options.quick else [measure(3 * VALUES, SITES[1], rounds=2)]
    print_table(
        [
            *("values", "sites", "aggregator CPU a round, ms", "per site", "wall time, s", "key epoch's CPU, ms"),
            *("peak memory, MB", "above idle", "in encrypted sums", "all uploads, MB"),
        ],
        list(map(_row, cases + larger)),
    )
    fewer, most = cases[0], cases[-1]
    exponent = math.log(most["cpu_ms"].median / fewer["cpu_ms"].median, most["sites"] / fewer["sites"])
    per_site = (most["growth_mb"] - fewer["growth_mb"]) / (most["sites"] - fewer["sites"])
    upload_mb = most["uploads_mb"] / most["sites"]
    print(
        f"From {fewer['sites']} to {most['sites']} sites, CPU time grows as sites^{exponent:.2f}, and memory by "
        f"{per_site:.1f} MB a site, whose upload is {upload_mb:.1f} MB."
    )
    return {
        "cases": cases + larger,
        "time_exponent": round(exponent, 2),
        "mb_per_site": round(per_site, 2),
        "ratio": round(upload_mb / per_site, 2),
    }


def measure(values: int, sites: int, rounds: int) -> dict[str, Any]:
    """A round is timed from one start of the uploads to the next, so one more is run."""
    blocks, marks = block_count(values), list[tuple[float, float]]()
    with tempfile.TemporaryDirectory() as scratch, host("wardfed_server.service", Path(scratch), 1) as hosted:
        registry = found(Path(scratch))
        hosted.start_services([Path(scratch) / AGGREGATOR])
        with Control(registry, START_UP_SECONDS) as control:
            control.runs()
            (aggregator,) = psutil.Process(hosted.process.pid).children()
            idle = aggregator.memory_info().rss

            def mark() -> None:
                marks.append((sum(aggregator.cpu_times()[:2]), time.monotonic()))

            authority = registry.authority()
            crowd = Crowd([authority.enrol(f"site-{number}", Role.SITE) for number in range(sites)], values, mark)
            mark()
            _run_with(crowd, control, registry.config().aggregator, [blocks] * (rounds + 1))
            peak = _peak_memory(aggregator.pid)
    crowd.check_totals()
    cpu, wall = np.diff(marks, axis=0).T
    return {
        "values": values,
        "sites": sites,
        "cpu_ms": Spread.of(1e3 * cpu[1:]),
        "wall_seconds": Spread.of(wall[1:]),
        "epoch_cpu_ms": round(1e3 * cpu[0]),
        "peak_mb": round(peak / 1e6),
        "growth_mb": round((peak - idle) / 1e6, 1),
        "sum_mb": blocks * SUM_BLOCK_BYTES / 1e6,
        "uploads_mb": sites * blocks * UPLOAD_BLOCK_BYTES / 1e6,
    }


def _run_with(crowd: Crowd, control: Control, address: str, blocks: list[int]) -> None:
    members = crowd.view.roster
    proposal = wire.Proposal(run=_RUN, members=members, blocks=blocks, least_roster=len(members), colluders=1)
    with ThreadPoolExecutor(len(members) + 1) as threads, ExitStack() as held:
        held.callback(crowd.all_ready.abort)
        held.callback(control.channel.close)
        links: list[Future[Any]] = [
            threads.submit(answer_calls, held.enter_context(dial(address, site.identity)), site.answer)
            for site in crowd.sites
        ]
        ControlStub(control.channel).StartRun(wire.Signed(body=proposal.SerializeToString()))
        watching = threads.submit(control.watch, _RUN, lambda status: None)
        wait([watching, *links], return_when=FIRST_COMPLETED)
        for link in links:
            if link.done():
                raise RuntimeError(f"A site lost its link: {link.result()}")
        RunView(watching.result()).check_finished()


def _peak_memory(pid: int) -> int:
    (kib,) = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return 1024 * int(kib)


def _row(case: dict[str, Any]) -> list[str]:
    return [
        f"{case['values']:,}",
        str(case["sites"]),
        f"{case['cpu_ms']:,.0f}",
        f"{case['cpu_ms'].median / case['sites']:.0f}",
        f"{case['wall_seconds'].median:.1f}",
        f"{case['epoch_cpu_ms']:,}",
        str(case["peak_mb"]),
        f"{case['growth_mb']:.0f}",
        f"{case['growth_mb'] / case['sum_mb']:.1f}",
        f"{case['uploads_mb']:.0f}",
    ]
