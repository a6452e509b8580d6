"""A member's process under test: the real `wardfed` command, with traps at each phase and a witness of what it sends.

A trap is a file. The process that reaches its phase claims the file and stops itself, and the test then
decides its fate. So each fault strikes at a known point, in a real process.
"""

import hashlib
import json
import os
import signal
import sys
import time
from contextlib import suppress

from wardfed.results.model import TrainedModel
from wardfed.securesum.epoch import EpochKeys
from wardfed_client.ledger.ledger import Ledger
from wardfed_client.outgoing import Outgoing
from wardfed_client.runs.workspace import Workspace
from wardfed_coordinator.cli import main
from wardfed_proto import calls
from wardfed_server.rounds.active_run import ActiveRun
from wardfed_server.transport.caller import Caller
from wardfed_server.transport.links import SiteLinks

# A DECISION is asked only of a site that has not approved.
_CALLS = [call.name for call in calls.BY_MESSAGE_TYPE.values() if call != calls.DECISION]
SITE_PHASES = [*_CALLS, "reserved", "vector-stored", "charged", "upload-logged", "state-stored", "model-saved"]
AGGREGATOR_PHASES = [*_CALLS, "attempt-stored", "contribute-answered", "open-answered", "finish-answered"]
_ROUND_SECONDS = 0.05  # Leaves a site that was away the time to return before the end.


def run(name, root, arguments):
    log = os.open(root / f"{name}.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
    os.dup2(log, 1)
    os.dup2(log, 2)

    def reach(phase):
        for trap in (root / "traps").glob(f"*+{phase}"):
            if trap.name.split("+")[1] in (name, name.partition("-")[0]):
                with suppress(FileNotFoundError):
                    trap.rename(root / "sprung" / f"{trap.name}+{name}+{os.getpid()}")
                    os.kill(os.getpid(), signal.SIGSTOP)
                    return

    def witness(*fields):
        with (root / f"{name}.witness").open("a") as file:
            file.write(json.dumps(fields) + "\n")

    if name == "aggregator":
        _watch_aggregator(reach, witness)
    elif name != "coordinator":
        _watch_site(reach, witness)
    sys.argv = ["wardfed", *map(str, arguments)]
    main()


def _around(owner, method, before=None, after=None):
    original = getattr(owner, method)

    def wrapped(self, *arguments):
        if before:
            before(*arguments)
        result = original(self, *arguments)
        if after:
            after(*arguments)
        return result

    setattr(owner, method, wrapped)


def _watch_site(reach, witness):
    def note_vector(values, view):
        witness(view.run, view.attempt, view.roster, hashlib.sha256(values).hexdigest())

    def note_entry(event):
        reach("upload-logged" if event.kind == "sent" and event.answer_to == "contribute" else event.kind)

    _around(Outgoing, "answer", before=lambda call, *_: reach(call.name))
    _around(Ledger, "append", after=note_entry)
    _around(Workspace, "keep_vector", after=lambda _: reach("vector-stored"))
    _around(Workspace, "keep", after=lambda kept: kept.history.position and reach("state-stored"))
    _around(TrainedModel, "save", after=lambda _: reach("model-saved"))
    _around(EpochKeys, "seal", before=note_vector)


def _watch_aggregator(reach, witness):
    class Overheard:
        def __init__(self, site, answers):
            self.site, self.answers = site, answers

        def put(self, parcel):
            if parcel.body:
                witness(self.site, hashlib.sha256(parcel.body).hexdigest())
            self.answers.put(parcel)

    original = SiteLinks.call

    def call(self, site, parcel, answers):
        reach(calls.BY_MESSAGE_TYPE[parcel.type].name)
        original(self, site, parcel, Overheard(site, answers))

    SiteLinks.call = call
    _around(Caller, "take", after=lambda call, *_: reach(f"{call.name}-answered"))
    _around(ActiveRun, "begin_attempt", lambda *_: time.sleep(_ROUND_SECONDS), lambda *_: reach("attempt-stored"))
