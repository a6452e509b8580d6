"""Trains a study on shares of one data set, through real services on loopback or in this process."""

from __future__ import annotations

import socket
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from wardfed.errors import RunFailed, UserError
from wardfed.evaluation.secret import keep_holdout_secret, new_holdout_secret
from wardfed.history import History
from wardfed.study.schema import Study
from wardfed_coordinator.runs.outputs import Outcome
from wardfed_coordinator.simulation.processes import Host, host
from wardfed_coordinator.simulation.service_log import cause_of_refusal

if TYPE_CHECKING:
    import polars as pl

    from wardfed_coordinator.simulation.consortium import Addresses

Trainer = Callable[[Sequence["pl.DataFrame"]], Outcome]

_LOOPBACK = "127.0.0.1"
_RUN = "simulation"


@dataclass(frozen=True)
class Ports:
    """The loopback ports of a simulation. Where one is None, the system chooses."""

    aggregator: int | None = None
    first_metrics: int | None = None

    def addresses(self, sites: int) -> Addresses:
        """Returns free addresses for the aggregator and for each service's metrics. A busy port raises UserError."""
        from wardfed_coordinator.simulation.consortium import Addresses

        metrics = [self.first_metrics and self.first_metrics + offset for offset in range(sites + 1)]
        with ExitStack() as held:
            dial, *rest = (_claim(port or 0, held) for port in [self.aggregator, *metrics])
        return Addresses(dial, dial, rest[0], rest[1:])


@contextmanager
def simulator(
    study: Study,
    *,
    in_process: bool = False,
    private: bool = True,
    ports: Ports | None = None,
    holdout_secret: bytes | None = None,
    quiet: bool = False,
) -> Iterator[Trainer]:
    """Yields a function that takes each site's events, runs the study on them, and returns the outcome.

    Enter it before reading the records: the services then load while the caller reads.
    """
    started, secret = time.monotonic(), holdout_secret or new_holdout_secret()
    with ExitStack() as stack:
        if in_process or not private:
            train: Trainer = partial(_in_process, study, secret, private, quiet)
        else:
            scratch = Path(
                stack.enter_context(tempfile.TemporaryDirectory(prefix="wardfed-", ignore_cleanup_errors=True))
            )
            sites = stack.enter_context(host("wardfed_client.service", scratch, len(study.members), study.to_bytes()))
            aggregator = stack.enter_context(host("wardfed_server.service", scratch, 1))
            addresses = (ports or Ports()).addresses(len(study.members))
            train = partial(_through_services, study, secret, scratch, addresses, aggregator, sites, quiet)
        yield lambda shares: replace(
            train(shares), seconds=time.monotonic() - started, ended_at=time.time(), is_simulated=True
        )


def _in_process(study: Study, secret: bytes, private: bool, quiet: bool, shares: Sequence[pl.DataFrame]) -> Outcome:
    from wardfed.data.cohort.tally import Tally
    from wardfed.learning.in_process import run_in_process
    from wardfed.learning.plan import Plan
    from wardfed.modalities.clinical.encoder import encoder_for
    from wardfed.modalities.examples import build_examples
    from wardfed_coordinator.display import progress_bar

    plan, encoder = Plan.of(study) if private else Plan.without_privacy(study), encoder_for(study)
    with progress_bar(len(plan.sums), quiet=quiet) as on_progress:
        tallies = [Tally() for _ in shares]
        sites = [
            build_examples(one, study, encoder=encoder, tally=own) for one, own in zip(shares, tallies, strict=True)
        ]
        model = run_in_process(plan, sites, on_progress, secret, [tally.left_out for tally in tallies])
    return Outcome(model, plan, History.whole(len(plan.sums), study.members), seconds=0)


def _through_services(
    study: Study,
    secret: bytes,
    scratch: Path,
    addresses: Addresses,
    aggregator: Host,
    sites: Host,
    quiet: bool,
    shares: Sequence[pl.DataFrame],
) -> Outcome:
    from wardfed_client.folder import SiteFolder
    from wardfed_coordinator.simulation.consortium import AGGREGATOR, SITES, found_consortium

    registry = found_consortium(scratch, study, shares, addresses)
    for name in study.members:
        keep_holdout_secret(SiteFolder(scratch / SITES / name).holdout_key(_RUN), secret)
    aggregator.start_services([scratch / AGGREGATOR])
    sites.start_services([scratch / SITES / name for name in study.members])

    from wardfed.learning.plan import Plan
    from wardfed_coordinator.runs.control import Control
    from wardfed_coordinator.simulation.unattended import START_UP_SECONDS, run_unattended

    plan = Plan.of(study)
    with Control(registry, START_UP_SECONDS) as control, _watching([aggregator, sites], on_death=control.channel.close):
        return run_unattended(
            control, registry, plan, _RUN, lambda site: cause_of_refusal(scratch / SITES / site), quiet=quiet
        )


@contextmanager
def _watching(hosts: Sequence[Host], on_death: Callable[[], None]) -> Iterator[None]:
    """Reports a service's death at once and by its cause, where the run would wait for a deadline."""
    over = threading.Event()

    def failure() -> Exception | None:
        return next(filter(None, (host.failure() for host in hosts)), None)

    def watch() -> None:
        while not over.wait(0.1):
            if failure():
                return on_death()
        return None

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        try:
            yield
        finally:
            over.set()
            watcher.join()
    except (RunFailed, ValueError) as error:  # gRPC raises ValueError for a call on a closed channel.
        time.sleep(0.3)  # The run can notice a death a moment before the host has ended.
        raise failure() or error from None


def _claim(port: int, held: ExitStack) -> str:
    """Binds a port and returns its address. It is held until all are chosen, so that none is chosen twice."""
    try:
        listener = held.enter_context(socket.create_server((_LOOPBACK, port)))
    except (OSError, OverflowError):
        raise UserError(f"Port {port} is in use or not allowed. Stop what holds it, or choose another.") from None
    return f"{_LOOPBACK}:{listener.getsockname()[1]}"
