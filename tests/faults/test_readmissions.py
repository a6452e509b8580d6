"""Sites that keep leaving and returning: the aggregator readmits them only as often as every site allows."""

from itertools import pairwise
from threading import Timer

import pytest

from tests.client.driver import Driver
from tests.faults.test_recovery import start  # noqa: F401
from tests.relay import Relay
from tests.services import Services
from tests.support import eventually, study_for
from wardfed.errors import Code, RunFailed
from wardfed_client.decisions import refuse
from wardfed_proto import calls, flower
from wardfed_proto.framing import Parcel
from wardfed_proto.v1 import protocol_pb2 as wire
from wardfed_server.config import AggregatorConfig
from wardfed_server.rounds import liveness
from wardfed_server.rounds.active_run import ActiveRun
from wardfed_server.rounds.app import build_server_app
from wardfed_server.runs import RunStore
from wardfed_server.transport.grid import StreamGrid

ROAMER, STAYERS = "site-4", ["site-1", "site-2", "site-3"]
MOST = 4  # For four sites and under 100 sums.
# Rounds are slow until the test makes a file.
HELD_BACK = """
import pathlib, sys, time
from wardfed_server.rounds.strategy import SecureAggregationStrategy
honest, go = SecureAggregationStrategy.configure_train, pathlib.Path(sys.argv[-1]) / "go"
SecureAggregationStrategy.configure_train = lambda *given: time.sleep(0 if go.exists() else 0.4) or honest(*given)
"""


class LocalLinks:
    """Links to four sites in this process, over which the aggregator's own code conducts a run."""

    def __init__(self, root, events, rounds):
        self.driver = Driver(Services(root, study_for(4, f"training.rounds={rounds}"), events))
        self.store, self.is_away = RunStore(root / "runs.sqlite"), False

    def rosters_of_a_run(self, **settings):
        signed = self.driver.proposal()
        self.store.add(signed, wire.Proposal.FromString(signed.body))
        app = build_server_app(ActiveRun("run", self.store), AggregatorConfig(**settings))
        app(StreamGrid("run", self.driver.names, self), flower.new_context())
        return [charge.roster for charge in self.driver.events("site-1", "charged")]

    def connected(self):
        return STAYERS if self.is_away else [*STAYERS, ROAMER]

    def call(self, name, parcel, answers):
        is_there = name in self.connected()
        answers.put(self.driver.answer[name](parcel) if is_there else Parcel(parcel.id, refusal=Code.SITE_LOST))


class SlowToBegin(LocalLinks):
    def call(self, name, parcel, answers):
        if (name, parcel.type) == (ROAMER, calls.BEGIN.message_type):
            Timer(0.5, answers.put, [self.driver.answer[name](parcel)]).start()
        else:
            super().call(name, parcel, answers)


class Roaming(LocalLinks):
    """The roamer leaves after each sum that it opens, and is back after the next."""

    def call(self, name, parcel, answers):
        super().call(name, parcel, answers)
        if parcel.type == calls.OPEN.message_type:
            self.is_away = name == ROAMER  # It is the last of a roster to be called.


@pytest.mark.long
def test_the_aggregator_readmits_a_site_as_often_as_the_sites_allow_and_then_goes_on_without_it(
    tmp_path, events, monkeypatch
):
    monkeypatch.setattr(liveness, "_ABSENT_PAUSE_SECONDS", 0)  # So that a return is seen in the very next round.
    links = Roaming(tmp_path, events, rounds=11)
    assert links.rosters_of_a_run(deadline_seconds=0.05) == [[*STAYERS, ROAMER], STAYERS] * (1 + MOST) + [STAYERS] * 3
    progress = links.store.get("run").progress
    assert (progress.readmissions, progress.attempts_lost) == (MOST, 0)


def test_the_first_roster_waits_for_a_connected_site_that_has_not_yet_answered(tmp_path, events):
    assert SlowToBegin(tmp_path, events, rounds=1).rosters_of_a_run() == [[*STAYERS, ROAMER]] * 3


def roster_of(run):
    return list(run.now().status.progress.roster)


@pytest.fixture
def exhausted(start, request):  # noqa: F811
    """A run whose roamer has come back as often as is allowed, has left again, and is connected once more."""
    relays = []

    def route(services):
        relays.append(relay := Relay(services.addresses.dial).__enter__())
        request.addfinalizer(lambda: relay.__exit__(None, None, None))
        services.configure(ROAMER, aggregator=relay.address)

    run = start(4, 95, preludes={"aggregator": HELD_BACK}, before=route, deadline_seconds=2)
    run.rounds_on(1)
    for absence in range(MOST + 1):
        run.until(lambda view: ROAMER in view.status.progress.roster)
        run.rounds_on()  # A whole round, so that it is not benched.
        relays[0].cut()
        run.until(lambda view: ROAMER not in view.status.progress.roster)
        if absence == 1:
            run.services.kill("aggregator")
            run.services.start("aggregator", HELD_BACK)
        relays[0].heal()
    run.until(lambda view: ROAMER not in view.refusals)
    return run


@pytest.mark.long
def test_past_the_limit_a_site_that_returns_gets_only_the_model_and_the_run_waits_for_its_roster(exhausted):
    run, services = exhausted, exhausted.services
    regroups = services.log("aggregator").count("regroups")
    run.rounds_on(4)
    assert roster_of(run) == STAYERS
    assert services.log("aggregator").count("regroups") == regroups

    services.kill("site-2")
    assert run.until(lambda view: "has 2" in view.reason).reason == (
        "It needs 3 sites and has 2. site-2: it is not connected (SITE_LOST). "
        "The run has no readmission left, so site-4 cannot rejoin."
    )
    (services.folder("aggregator") / "go").touch()
    services.start("site-2")
    digest = run.outcome().model.digest
    eventually(lambda: services.model_digests() == [digest] * 4)
    events = [entry.event for entry in services.site("site-1").ledger.audit()]
    rosters = [set(event.roster) for event in events if event.kind == "charged"]
    assert sum(bool(after - before) for before, after in pairwise(rosters)) == MOST


@pytest.mark.long
def test_past_the_limit_a_run_fails_by_name_when_too_few_of_its_roster_are_left(exhausted):
    (exhausted.services.folder("aggregator") / "go").touch()
    refuse(exhausted.services.site("site-2"), "run", "withdrawn", "it")
    with pytest.raises(RunFailed, match=r"needs 3 sites\. site-2: .*WITHDRAWN.* so site-4 cannot rejoin"):
        exhausted.outcome()


UNDECIDED_AND_SLOW = """
import time
from wardfed.errors import Code, Refusal
from wardfed_client.site import Site
import wardfed_client.app as app
def undecided(*given, **options):
    raise Refusal(Code.AWAITING_APPROVAL)
app.decide = undecided
honest = Site.begin
Site.begin = lambda *given: time.sleep(3) or honest(*given)
"""


@pytest.mark.long
def test_the_first_roster_waits_for_a_site_that_approves_at_the_last_moment(start):  # noqa: F811
    run = start(4, 2, preludes={ROAMER: UNDECIDED_AND_SLOW})
    run.until(lambda view: [code.name for code in view.refusals.values()] == ["AWAITING_APPROVAL"])
    run.control.resume("run", without_undecided=True)
    assert [span.roster for span in run.outcome().history.spans] == [[*STAYERS, ROAMER]]
