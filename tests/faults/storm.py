"""Runs one study again and again, while faults strike its parties, and checks each run's end."""

import itertools
import json
import multiprocessing
import os
import random
import shutil
import signal
import threading
import time
from collections import defaultdict
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import NamedTuple

import psutil

from tests.faults import party
from tests.processes import ALL_MODULES
from tests.relay import Relay
from tests.support import edit_toml, eventually
from wardfed.learning.plan import Plan
from wardfed.limits import most_readmissions
from wardfed_coordinator.runs.results import outcome_of
from wardfed_coordinator.runs.view import RunView
from wardfed_server.runs import has_ended

DEADLINE = 2.0
KINDS = ["kill", "restart", "stall", "partition"]
# The coordinator only watches once it has proposed, so its phases are the aggregator's.
PHASES = {
    "site": party.SITE_PHASES,
    "aggregator": party.AGGREGATOR_PHASES,
    "coordinator": ["begin", "contribute", "finish"],
}
_EVERY_ROUND = ("contribute", "open", "vector", "charged", "upload", "state", "attempt")
_ROAMER = "site-4"

# A restart then takes a fraction of a second, where importing torch would take three.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["tests.faults.party", *ALL_MODULES])


class Fault(NamedTuple):
    role: str
    phase: str
    kind: str


EVERY_FAULT = [Fault(role, phase, kind) for role in PHASES for phase in PHASES[role] for kind in KINDS]


class Storm:
    def __init__(self, services, seed):
        self.struck, self.runs, self.readmissions = [], 0, []
        self._services, self._root = services, services.root
        self._plan, self._names = Plan.of(services.study), services.study.members
        self._chance = random.Random(seed)
        self._processes, self._relays = {}, {}
        self._locks = defaultdict(threading.Lock)
        self._held = ExitStack()
        self._ids = itertools.count()

    def __enter__(self):
        for folder in ("traps", "sprung"):
            (self._root / folder).mkdir()
        for name in [*self._names, "coordinator", "roaming"]:
            # The roamer's absences have a relay of their own, so that a healed partition does not end them.
            target = self._relays[_ROAMER].address if name == "roaming" else self._services.addresses.dial
            self._relays[name] = self._held.enter_context(Relay(target))
        for name in self._names:
            self._services.configure(name, aggregator=self._relays["roaming" if name == _ROAMER else name].address)
        shutil.copytree(self._services.folder("coordinator"), self._root / "watcher")
        edit_toml(self._root / "watcher/consortium.toml", aggregator=self._relays["coordinator"].address)
        for name in ["aggregator", *self._names]:
            self._start(name)
        self._control = self._held.enter_context(self._services.control())
        return self

    def __exit__(self, *_):
        for process in self._processes.values():
            process.kill()
            process.join()
        self._held.close()

    def survive(self, faults, at_once):
        """A fault whose phase did not come up in one run is tried again in the next."""
        waiting = list(faults)
        self._chance.shuffle(waiting)
        while waiting:
            waiting = waiting[at_once:] + self._one_run(waiting[:at_once])

    def _one_run(self, faults):
        self.runs += 1
        self._run = f"run-{self.runs}"
        last = len(self._plan.sums)
        unarmed = {
            self._trap_for(fault): (fault, self._chance.randrange(last - 4) * fault.phase.startswith(_EVERY_ROUND))
            for fault in faults
        }
        armed = {}

        def arm(attempt):
            for trap in [trap for trap, (_, when) in unarmed.items() if when <= attempt]:
                armed[trap] = unarmed.pop(trap)[0]
                (self._root / "traps" / trap).touch()

        def strike_sprung():
            for path in (self._root / "sprung").iterdir():
                trap, name, pid = path.name.rsplit("+", 2)
                path.unlink()
                self.struck.append(fault := armed.pop(trap))
                seconds = self._chance.choice([0.3, DEADLINE + 0.5])
                jobs.append(pool.submit(self._strike, fault, name, int(pid), seconds, self._chance.random() < 0.5))

        self._status = None
        with ThreadPoolExecutor(len(faults) + 2) as pool:
            arm(0)
            jobs = [following := pool.submit(self._follow), pool.submit(self._roam, last)]
            try:
                deadline = time.monotonic() + 240
                while not following.done():
                    assert time.monotonic() < deadline, f"{self._run} is stuck: {self._status}"
                    arm(self._status.progress.attempt if self._status else 0)
                    strike_sprung()
                    for job in filter(Future.done, jobs):
                        job.result()
                    time.sleep(0.01)
            except BaseException:
                self._control.channel.close()
                raise
            finally:
                for trap in (self._root / "traps").iterdir():
                    trap.unlink(missing_ok=True)
            strike_sprung()
            for job in jobs:
                job.result()
        self._check()
        return [*armed.values(), *(fault for fault, _ in unarmed.values())]

    def _trap_for(self, fault):
        if fault.role != "site":
            who = "aggregator"
        elif fault.phase in ("deal", "endorse_state", "catch_up", "finish", "close", "deliver"):
            who = "site"  # Whichever gets there.
        else:
            who = self._chance.choice(self._names)
        return f"{next(self._ids)}+{who}+{fault.phase}"

    def _follow(self):
        """Until every site has been told the end."""
        self._control.start(self._plan, self._run)
        with self._locks["coordinator"]:
            self._start("coordinator")
        self._control.watch(self._run, lambda status: setattr(self, "_status", status))
        RunView(self._status).check_finished()
        while not all(site.closed for site in self._control.find(self._run).sites.values()):
            time.sleep(0.2)

    def _roam(self, last):
        """One site misses some rounds and then the end, so that catching up and late delivery come up in each run."""

        def reached(attempt):
            return self._status and (self._status.progress.attempt >= attempt or has_ended(self._status))

        for leave, come_back in ((4, 7), (last - 3, last + 1)):
            eventually(lambda: reached(leave), 240)  # noqa: B023
            self._relays["roaming"].cut()
            with suppress(AssertionError):  # The run may need it back.
                eventually(lambda: reached(come_back), 4 * DEADLINE)  # noqa: B023
            self._relays["roaming"].heal()

    def _strike(self, fault, name, pid, seconds, silently):
        with suppress(psutil.NoSuchProcess, ProcessLookupError):
            eventually(lambda: psutil.Process(pid).status() in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE))
            if fault.role == "coordinator":
                os.kill(pid, signal.SIGCONT)
        if fault.role == "coordinator":
            name = "coordinator"
            eventually(lambda: self._status)
        with self._locks[name]:
            process = self._processes[name]
            if fault.kind == "stall":
                self._signal(process, signal.SIGSTOP)
                time.sleep(seconds)
                self._signal(process, signal.SIGCONT)
            elif fault.kind != "partition":
                self._signal(process, signal.SIGKILL if fault.kind == "kill" else signal.SIGTERM)
                # Another of its threads may spring a trap before it has ended.
                eventually(lambda: self._signal(process, signal.SIGCONT) or not process.is_alive(), 10)
                time.sleep(seconds * (fault.kind == "kill"))
                self._start(name)
        if fault.kind == "partition":
            relays = [self._relays[one] for one in ([*self._names, "coordinator"] if name == "aggregator" else [name])]
            for relay in relays:
                relay.freeze() if silently else relay.cut()
            self._signal(process, signal.SIGCONT)
            time.sleep(seconds)
            for relay in relays:
                relay.heal()

    @staticmethod
    def _signal(process, number):
        with suppress(ProcessLookupError):
            os.kill(process.pid, number)

    def _start(self, name):
        if name == "coordinator":
            arguments = "run", "watch", self._run, "--dir", self._root / "watcher"
        else:
            arguments = "server" if name == "aggregator" else "site", "run", "--dir", self._services.folder(name)
        process = PROCESSES.Process(target=party.run, args=(name, self._root, arguments))
        process.start()
        self._processes[name] = process

    def _check(self):
        services, run = self._services, self._run
        outcome = outcome_of(self._control.results(run), self._status, services.registry, self._plan)
        assert services.model_digests(run) == [outcome.model.digest] * len(self._names)
        assert outcome.history.sums + self._status.progress.attempts_lost == len(self._plan.sums)
        self._processes["coordinator"].join(60)
        assert self._processes["coordinator"].exitcode == 0
        self.readmissions.append(readmissions := self._status.progress.readmissions)
        assert readmissions <= most_readmissions(len(self._names), len(self._plan.sums))

        received = self._witnessed("aggregator")
        for name in self._names:
            folder = services.site(name)
            events = [entry.event for entry in folder.ledger.audit()]
            charges = [one for one in events if one.kind == "charged" and one.run == run]
            charged = {one.attempt: one.roster for one in charges}
            assert len(charges) == len(charged)
            assert sum(not set(b) <= set(a) for a, b in itertools.pairwise(charged.values())) <= readmissions
            assert charged.keys() <= set(range(1, len(self._plan.sums) + 1))
            sent = {
                (number, tuple(roster), vector) for of, number, roster, vector in self._witnessed(name) if of == run
            }
            assert len(sent) == len({number for number, _, _ in sent})
            assert all(charged[number] == list(roster) for number, roster, _ in sent)
            assert {digest for site, digest in received if site == name} <= {
                one.sha256 for one in events if one.kind == "sent"
            }
            assert folder.ledger.read().accounts[run].holds_reservation == bool(charges)
            assert not folder.work.of_run(run).exists()
            assert "SITE_FAULT" not in {one.refusal for one in events if one.kind == "sent"}
        assert "Traceback" not in services.log("aggregator")

    def _witnessed(self, name):
        path = self._root / f"{name}.witness"
        return list(map(json.loads, path.read_text().splitlines())) if path.exists() else []
