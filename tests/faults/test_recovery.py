"""One fault at a time, with what the coordinator is told and what the fault costs."""

import resource
import signal
import subprocess
import time

import psutil
import pytest

from tests.relay import Relay
from tests.services import PACED, Services, scrape
from tests.support import eventually, study_for
from wardfed.errors import Code, RunFailed
from wardfed.identity.certificates import Role
from wardfed.identity.enrolment import accept_invitation, install_members, write_request
from wardfed.learning.plan import Plan
from wardfed_client.decisions import change_trust, keep_approval, present_cohort, refuse
from wardfed_client.ledger.entries import Spending
from wardfed_coordinator.runs.results import outcome_of
from wardfed_coordinator.runs.view import RunView
from wardfed_coordinator.simulation.simulator import Ports


class Run:
    def __init__(self, services, control, name="run"):
        self.services, self.control, self.name = services, control, name
        control.start(Plan.of(services.study), name)

    def now(self):
        time.sleep(0.02)  # With `eventually`, this stays within the aggregator's rate limit.
        return RunView(self.control.find(self.name))

    def until(self, condition):
        return eventually(lambda: condition(view := self.now()) and view, 60)

    def rounds_on(self, count=2):
        first = self.now().round
        return self.until(lambda view: view.round >= first + count)

    def outcome(self):
        RunView(status := self.control.watch(self.name, lambda _: None)).check_finished()
        return outcome_of(self.control.results(self.name), status, self.services.registry)


@pytest.fixture
def start(tmp_path, events, request):
    def start(sites, rounds, *overrides, preludes=None, before=lambda services: None, **settings):
        study = study_for(sites, f"training.rounds={rounds}", *overrides)
        services = Services(tmp_path, study, events, **settings)
        request.addfinalizer(services.__exit__)
        before(services)
        for name, prelude in ({"aggregator": PACED} | (preludes or {})).items():
            services.start(name, prelude)
        services.start_the_rest()
        control = services.control()
        request.addfinalizer(control.__exit__)
        return Run(services, control)

    return start


@pytest.mark.long
def test_below_the_least_roster_the_run_waits_says_why_and_loses_nothing(start):
    run = start(3, 20, deadline_seconds=1)
    run.rounds_on()
    run.services.kill("site-2")
    waiting = run.until(lambda view: view.state == "waiting")
    assert waiting.reason == "It needs 3 sites and has 2. site-2: it is not connected (SITE_LOST)."
    run.services.start("site-2")
    outcome = run.outcome()
    assert outcome.rounds == 20
    assert run.services.model_digests() == [outcome.model.digest] * 3


@pytest.mark.long
def test_two_slow_sites_of_seven_are_left_out_and_the_summary_says_when(start):
    run = start(7, 150, deadline_seconds=3)
    run.rounds_on()
    slow = [run.services.processes[name] for name in ("site-1", "site-5")]
    for process in slow:
        process.send_signal(signal.SIGSTOP)
    run.until(lambda view: len(view.status.progress.roster) == 5)
    run.rounds_on(3)
    for process in slow:
        process.send_signal(signal.SIGCONT)
    summary = run.outcome().summary()
    rosters = [span["sites"] for span in summary["participation"] if span["release"] == "gradient"]
    assert rosters[0] == rosters[-1] == run.services.study.members
    assert rosters[1] == ["site-2", "site-3", "site-4", "site-6", "site-7"]
    assert summary["rounds"] >= 149


ALWAYS_SLOW = """
import time
from wardfed.learning.self_set_steps import SelfSetStep
honest = SelfSetStep.contribute
SelfSetStep.contribute = lambda *given: time.sleep(1.3) or honest(*given)
"""


@pytest.mark.long
def test_a_site_that_is_always_too_slow_costs_only_a_few_rounds(start):
    run = start(4, 150, preludes={"site-4": ALWAYS_SLOW}, deadline_seconds=1)
    assert 145 <= run.outcome().rounds < 150
    eventually(lambda: len(run.services.model_digests()) == 4)


DIES_AT_FIRST_UPLOAD = """
import os
from wardfed.securesum.epoch import EpochKeys
EpochKeys.seal = lambda *given: os._exit(1)
"""


@pytest.mark.long
def test_a_one_off_release_waits_longer_for_its_roster_and_then_takes_its_default(start):
    run = start(4, 3, preludes={"site-4": DIES_AT_FIRST_UPLOAD}, deadline_seconds=2, one_off_deadline_seconds=6)
    assert "up to 6 seconds" in run.until(lambda view: view.state == "waiting" and view.status.progress.attempt).reason
    assert run.outcome().summary()["participation"] == [
        {"release": "gradient", "first": 1, "last": 3, "sites": ["site-1", "site-2", "site-3"]},
        {"release": "evaluation", "first": 1, "last": 1, "sites": ["site-1", "site-2", "site-3"]},
    ]


@pytest.mark.long
def test_a_run_goes_on_without_a_revoked_site_and_ends_by_name_when_too_few_are_left(start):
    run = start(4, 3000)
    run.rounds_on()
    assert run.services.command("coordinator", "consortium", "revoke", "site-1").returncode == 0
    assert run.until(lambda view: len(view.status.progress.roster) == 3).refusals == {"site-1": Code.REVOKED}
    run.rounds_on()
    refuse(run.services.site("site-2"), "run", "withdrawn", "it")
    with pytest.raises(RunFailed, match=r"needs 3 of its 4 sites\. site-2: .*WITHDRAWN.*site-1: .*REVOKED"):
        run.outcome()
    eventually(lambda: not list(run.services.root.glob("sites/site-[234]/work/run")))


@pytest.mark.long
def test_a_site_with_a_new_key_is_the_one_left_out_until_the_others_accept_it(start):
    def replace_key(services):
        folder, registry = services.folder("site-4"), services.registry
        registry.revoke("site-4")
        (folder / "key.pem").unlink()
        accept_invitation(folder, registry.invite("site-4", Role.SITE))
        registry.sign([write_request(folder)])
        install_members(folder, registry.path / "members.toml")
        site = services.site("site-4")
        site.ledger.reconcile({"records": Spending()}, "it")
        change_trust(site, {}, [], "it")
        (approval,) = services.site("site-1").ledger.read().decisions.values()
        keep_approval(site, approval, present_cohort(site, services.study, "records"))

    run = start(4, 3000, before=replace_key, deadline_seconds=2)
    assert run.rounds_on().refusals == {"site-4": Code.NOT_TRUSTED}
    for name in ("site-1", "site-2", "site-3"):
        change_trust(
            run.services.site(name), {"site-4": run.services.site("site-4").identity().member.fingerprint}, [], "it"
        )
    run.until(lambda view: len(view.status.progress.roster) == 4)
    assert run.rounds_on().status.progress.attempts_lost == 0


@pytest.mark.long
def test_a_run_whose_latest_state_is_gone_ends_by_name(start):
    run = start(5, 3000, deadline_seconds=1)
    run.rounds_on()
    for name in ("site-4", "site-5"):
        run.services.kill(name)
    run.until(lambda view: len(view.status.progress.roster) == 3)
    run.rounds_on()
    run.control.pause("run")
    for name in ("site-1", "site-2"):
        refuse(run.services.site(name), "run", "withdrawn", "it")
    for name in ("site-4", "site-5"):
        run.services.start(name)
    run.control.resume("run")
    with pytest.raises(RunFailed, match="Fewer than 2 sites that hold the latest state are left"):
        run.outcome()


def assert_uploads_stop_until(run, make_room):
    def uploads():
        return scrape(run.services.addresses.site_metrics[0])["wardfed_site_uploads_total",]

    run.until(lambda view: view.state == "waiting" and view.refusals.get("site-1") == Code.CANNOT_STORE)
    sent = uploads()
    time.sleep(1)
    assert uploads() == sent
    make_room()
    rounds = run.services.study.training.rounds
    assert run.outcome().rounds == rounds
    events = [entry.event for entry in run.services.site("site-1").ledger.audit()]
    sums = rounds + 2  # With the statistics and the evaluation.
    assert sums <= uploads() <= sum(event.kind == "sent" and event.answer_to == "contribute" for event in events)
    assert [event.attempt for event in events if event.kind == "charged"] == list(range(1, sums + 1))


def unable_to_write_from_the_fourth(module, method):
    """The limit also holds for SEAL's file in memory, which a full disk spares. So it must begin at a known step."""
    return f"""
import itertools, resource, {module}
honest_step, steps = {module}.{method}, itertools.count(1)
def limited(*given):
    if next(steps) == 4:
        resource.setrlimit(resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
    return honest_step(*given)
{module}.{method} = limited
"""


@pytest.mark.long
def test_a_site_that_cannot_write_stops_uploading_and_goes_on_when_it_can(start):
    run = start(2, 5, preludes={"site-1": unable_to_write_from_the_fourth("wardfed_client.site", "Site.contribute")})
    site, unlimited = psutil.Process(run.services.processes["site-1"].pid), resource.RLIM_INFINITY
    assert_uploads_stop_until(run, lambda: site.rlimit(resource.RLIMIT_FSIZE, (unlimited, unlimited)))


def test_a_site_works_through_an_http_connect_proxy_that_first_turns_it_away(tmp_path, events):
    with (
        Services(tmp_path, study_for(2, "training.rounds=2"), events) as services,
        Relay(services.addresses.dial, as_proxy=True) as proxy,
    ):
        # Only the proxy leads to the aggregator: nothing listens where the site dials.
        unreachable = Ports().addresses(0).dial
        services.configure("site-1", aggregator=unreachable, proxy=f"http://{proxy.address}")
        proxy.cut()
        services.start_the_rest()
        eventually(lambda: "retrying" in services.log("site-1"))
        proxy.heal()
        assert services.run().rounds == 2
    assert proxy.requests[-1].startswith(f"CONNECT {unreachable} ")


@pytest.mark.long
@pytest.mark.parametrize("disk", ["sites", "heads"])
def test_a_disk_that_is_really_full(start, tmp_path, request, disk):
    (mount := tmp_path / disk / "site-1").mkdir(parents=True)
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", mount], capture_output=True).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    request.addfinalizer(lambda: subprocess.run(["umount", "--lazy", mount], check=True))
    run = start(2, 30)
    run.rounds_on()
    filler = mount / "filler"

    def fill():
        with pytest.raises(OSError, match="No space"), filler.open("ab", buffering=0) as file:
            while True:
                file.write(bytes(4096))
        return run.now().refusals

    eventually(fill)
    assert_uploads_stop_until(run, filler.unlink)


@pytest.mark.long
def test_an_aggregator_that_cannot_write_waits_and_goes_on(start):
    prelude = unable_to_write_from_the_fourth(
        "wardfed_server.rounds.strategy", "SecureAggregationStrategy.configure_train"
    )
    run = start(2, 60, preludes={"aggregator": prelude})
    aggregator, unlimited = psutil.Process(run.services.processes["aggregator"].pid), resource.RLIM_INFINITY
    eventually(lambda: aggregator.rlimit(resource.RLIMIT_FSIZE)[0] == 1)
    time.sleep(1)
    stuck = run.now().round
    time.sleep(1)
    assert run.now().round == stuck < 60
    aggregator.rlimit(resource.RLIMIT_FSIZE, (unlimited, unlimited))
    assert run.outcome().rounds == 60


@pytest.mark.long
def test_a_run_is_back_at_work_within_five_seconds_of_a_restarted_party_being_up(start):
    run = start(3, 3000)
    for name, when_up in [("site-1", "is up"), ("site-3", "is up"), *[("aggregator", "Listening")] * 3]:
        run.rounds_on()
        ups = run.services.log(name).count(when_up)
        run.services.kill(name)
        time.sleep(8)  # Until every back-off is at its longest.
        launched = time.monotonic()
        run.services.start(name, PACED)
        eventually(lambda: run.services.log(name).count(when_up) > ups)  # noqa: B023
        up, address = time.monotonic(), run.services.addresses.aggregator_metrics
        before = scrape(address)["wardfed_aggregator_sums_total",]
        eventually(lambda: scrape(address)["wardfed_aggregator_sums_total",] > before)  # noqa: B023
        print(f"{name}: up after {up - launched:.1f} s, and a sum opened {time.monotonic() - up:.1f} s later")
        assert time.monotonic() - up < 5
    assert run.now().status.progress.attempts_lost == 0
