"""Where a run goes on from, and with whom, at its start and after any fault.

An attempt that was begun is repeated if its whole roster is back, which is free. It is given up, at the
cost of one round, only after the deadline and only when the others can really go on. Once the run has
used its readmissions, only the sites of the last roster count.
"""

import logging
import time
from dataclasses import dataclass

from wardfed.errors import Code, RunFailed
from wardfed_proto.v1.control_pb2 import RunStatus
from wardfed_server import metrics
from wardfed_server.config import AggregatorConfig
from wardfed_server.rounds.active_run import ActiveRun
from wardfed_server.rounds.approvals import why_hopeless
from wardfed_server.rounds.liveness import Liveness
from wardfed_server.transport.caller import explain

log = logging.getLogger(__name__)

_QUIET_SECONDS = 1.0  # A shorter wait is not worth reporting.


@dataclass(frozen=True)
class Lineup:
    """The attempt with which a run goes on, the position of the state that it starts from, and its sites."""

    attempt: int  # Past the plan's last, it is time to finish.
    position: int
    roster: list[str]


def regroup(run: ActiveRun, liveness: Liveness, config: AggregatorConfig) -> Lineup:
    """Waits until the run can go on and returns its lineup, or raises RunFailed if it never can.

    Meanwhile, the run's status says what it waits for.
    """
    began = time.monotonic()
    while True:
        liveness.poll(run.status.progress.roster, run.barred)
        run.note_refusals(liveness.refusals())
        outcome = _lineup_or_obstacle(run, liveness, config)
        if isinstance(outcome, Lineup):
            return outcome
        if (waited := time.monotonic() - began) > _QUIET_SECONDS:
            with run.changing() as status:
                if status.reason != outcome:
                    log.warning("Run %s waits. %s", run.name, outcome)
                status.state, status.reason = RunStatus.WAITING, outcome
        time.sleep(min(0.005 + waited / 10, 0.1))


def _lineup_or_obstacle(run: ActiveRun, liveness: Liveness, config: AggregatorConfig) -> Lineup | str:
    status, present, barred = run.status, liveness.present(), run.barred
    progress, quorum = status.progress, run.proposal.colluders + 1
    unopened = progress.pending and len(liveness.holders(progress.attempt)) < quorum
    if unopened and present >= set(progress.roster):
        return Lineup(progress.attempt, progress.position, list(progress.roster))

    position = progress.attempt if progress.pending and not unopened else progress.position
    needed = status.least_roster if progress.attempt < status.attempts_planned else quorum
    if reason := why_hopeless(status, needed):
        raise RunFailed(reason)
    refusals = liveness.refusals()
    absent = {name: refusals.get(name) for name in status.sites if name not in present and name not in barred}
    may_return = [name for name, code in absent.items() if not (code and code.is_final)]
    bar = f" The run has no readmission left, so {', '.join(sorted(barred))} cannot rejoin." if barred else ""
    if len(present) + len(may_return) < needed:
        raise RunFailed(f"The run needs {needed} sites. {_describe(absent)}.{bar}")
    if len(liveness.holders(position)) + len(may_return) < quorum:
        raise RunFailed(f"Fewer than {quorum} sites that hold the latest state are left. {_describe(absent)}.")
    if len(present) < needed:
        return f"It needs {needed} sites and has {len(present)}. {_describe(absent)}.{bar}"
    # A site that missed the first roster by a moment would cost a readmission.
    approved = [name for name, site in status.sites.items() if site.approved]
    expected = progress.roster or [*approved, *liveness.arriving()]
    one_off = unopened and progress.attempt in status.one_offs
    patience = config.one_off_deadline_seconds if one_off else config.deadline_seconds
    if awaited := liveness.awaited(expected, patience):
        return f"It waits up to {patience:g} seconds for a site. {_describe({name: absent[name] for name in awaited})}."
    if len(liveness.holders(position)) < quorum:
        return f"Fewer than {quorum} of the sites present hold the latest state. {_describe(absent)}."

    if unopened:
        log.warning("Run %s gives up attempt %d. %s.", run.name, progress.attempt, _describe(absent))
        liveness.note_lost_attempt(progress.roster)
        reason_lost = min(absent[name] or Code.TOO_SLOW for name in progress.roster if name in absent)
        metrics.ABANDONED_ATTEMPTS.labels(reason_lost.name.lower()).inc()
    with run.changing() as settled:
        settled.progress.position, settled.progress.pending = position, False
        settled.progress.attempts_lost += unopened
    available = liveness.available()
    return Lineup(progress.attempt + 1, position, sorted(available if len(available) >= needed else present))


def _describe(absent: dict[str, Code | None]) -> str:
    refusals = {name: code for name, code in absent.items() if code}
    busy = ", ".join(sorted(absent.keys() - refusals.keys()))
    return "; ".join(filter(None, [explain(refusals), busy and f"{busy}: it has not answered yet"]))
