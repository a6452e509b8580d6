"""A site's side of the rounds: what it sends, what it sends again, and what it refuses."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.client.driver import Driver
from tests.services import Services
from tests.support import refused, study_for
from wardfed.errors import CannotWrite, Code, UserError
from wardfed.identity.enrolment import install_members
from wardfed.learning.fedavg import Optimizers
from wardfed.learning.self_set_steps import SelfSetStep
from wardfed.limits import most_readmissions
from wardfed_client import outgoing
from wardfed_client.decisions import change_trust
from wardfed_client.runs.workspace import Workspace
from wardfed_client.service import start_site
from wardfed_client.site import MOST_FAILED_CHECKS
from wardfed_proto import calls
from wardfed_proto.framing import Parcel
from wardfed_proto.v1 import protocol_pb2 as wire

NAMES = FIRST, SECOND, THIRD, LAST = ["site-1", "site-2", "site-3", "site-4"]


@pytest.mark.parametrize("sites", [3, 4])
def test_what_leaves_real_sites_has_the_noise_planned_for_its_roster(idle, events, sites):
    for name in NAMES:
        idle.services.reapprove(name, events.clear())
    idle.begin()
    idle.agree(NAMES[:sites])
    idle.sum(1)
    site, totals = idle.sites[FIRST].participation("run"), []
    for number in (2, 3):
        encrypted = idle.gather(number)
        totals.append(idle.plan.sums[1].quantizer(sites).decode(site._keys.open(encrypted, site._awaited[0])))
        idle.ask_all(calls.OPEN, blocks=encrypted)
    planned = idle.plan.sums[1].full_deviation * (sites / (sites - 1)) ** 0.5
    assert np.std(totals) == pytest.approx(planned, rel=0.035)


@pytest.mark.parametrize("roster", [NAMES[:2], [*NAMES, "site-5"], [FIRST, SECOND, SECOND], NAMES[1:], []])
def test_a_shrunken_padded_or_foreign_roster_gets_no_keys(running, roster):
    with refused(Code.BAD_ROSTER):
        running.ask(FIRST, calls.OFFER, roster=roster)


def test_a_roster_cannot_shrink_after_the_offers(running):
    offers = running.ask_all(calls.OFFER, roster=NAMES)
    with refused(Code.BAD_ROSTER):
        running.ask(FIRST, calls.DEAL, offers=offers[:3])


def test_a_site_cannot_speak_as_another(running):
    offers = running.ask_all(calls.OFFER, roster=NAMES)
    offers[1].body, offers[1].signature = offers[2].body, offers[2].signature
    with refused(Code.UNTRUSTED_SIGNER):
        running.ask(FIRST, calls.DEAL, offers=offers)


@pytest.mark.parametrize("restart", [False, True])
def test_a_replayed_attempt_is_refused_unless_it_is_the_very_same(running, restart):
    running.sum(1)
    running.gather(2)
    with refused(Code.OUT_OF_ORDER):
        running.gather(2)
    if restart:
        running.restart(*NAMES)
    running.agree()
    for number, position in ((0, 0), (1, 0), (2, 0), (2, 2), (6, 1)):
        with refused(Code.OUT_OF_ORDER):
            running.gather(number, position)
    running.agree(NAMES[:3])
    with refused(Code.BAD_ROSTER):
        running.gather(2)
    assert [charge.attempt for charge in running.events(FIRST, "charged")] == [1, 2]


@pytest.mark.parametrize("algorithm", ["fedsgd", "fedavg"])
def test_after_a_restart_the_same_attempt_gives_the_same_total_and_costs_nothing(tmp_path, events, algorithm):
    driver = Driver(Services(tmp_path, study_for(3, "training.rounds=2", f"training.algorithm={algorithm}"), events))
    driver.begin()
    driver.agree()
    for number in (1, 2, 3):
        driver.sum(number)
    before, draws = driver.held(FIRST)[3].digest, driver.sites[FIRST].participation("run").local.draws
    driver.restart(*driver.names)
    assert [list(standing.positions) for standing in driver.begin()] == [[2, 3]] * 3
    driver.agree()
    driver.sum(3)
    assert driver.held(FIRST)[3].digest == before
    assert driver.sites[FIRST].participation("run").local.draws == draws
    assert len(driver.events(FIRST, "charged")) == 3


def test_a_stored_vector_that_is_not_the_charged_one_is_never_sent(running):
    running.gather(1)
    workspace = Workspace(running.work(FIRST) / "run")
    workspace.keep_vector(workspace.vector(running.events(FIRST, "charged")[0].vector_digest) + 1)
    running.agree()
    with refused(Code.OUT_OF_ORDER):
        running.gather(1)


@pytest.mark.parametrize("lost", ["work/run/cohort.safetensors", "work/run/draws.safetensors", "holdout/run.key"])
def test_nothing_is_frozen_or_drawn_twice_for_one_run(running, lost):
    (running.services.folder(FIRST) / lost).unlink()
    running.restart(FIRST)
    with refused(Code.RUN_FILES_LOST):
        running.begin()


def test_local_steps_that_were_not_charged_leave_no_trace(tmp_path, events, monkeypatch):
    def full(self, noised):
        raise CannotWrite("full")

    driver = Driver(Services(tmp_path, study_for(2, "training.rounds=2", "training.algorithm=fedavg"), events))
    driver.begin()
    driver.agree()
    monkeypatch.setattr(Workspace, "keep_vector", full)
    with refused(Code.CANNOT_STORE):
        driver.gather(3, 0)
    assert driver.sites[FIRST].participation("run").local.cache(Optimizers).paid_for is None


def fail_a_check(driver):
    upload = driver.ask(FIRST, calls.CONTRIBUTE, number=1, position=0)
    with refused(Code.FAILED_CHECK):
        driver.ask(FIRST, calls.OPEN, blocks=upload.blocks)
    return upload


def test_a_failed_check_ends_the_epoch_for_good(running):
    upload = fail_a_check(running)
    with refused(Code.OUT_OF_ORDER):
        running.ask(FIRST, calls.OPEN, blocks=upload.blocks)
    with refused(Code.OUT_OF_ORDER):
        running.ask(FIRST, calls.JOIN, offers=running.offers, share=running.shares[FIRST])
    running.agree()
    assert len(running.sum(1)) == 1


def test_a_run_allows_only_a_few_failed_checks(running):
    for _ in range(MOST_FAILED_CHECKS):
        running.agree()
        fail_a_check(running)
    with refused(Code.TOO_MANY_FAILED_CHECKS):
        running.agree()


def test_an_exception_leaves_as_a_code_reaches_no_log_and_is_not_provoked_again(running, monkeypatch, caplog):
    def fail(self, state, local):
        raise ValueError("patient " + str(4242 * 101))

    running.sum(1)
    with monkeypatch.context() as patched, refused(Code.SITE_FAULT):
        patched.setattr(SelfSetStep, "contribute", fail)
        running.gather(2)
    assert "ValueError" in caplog.text
    assert "428442" not in caplog.text
    with refused(Code.SITE_FAULT):
        running.gather(2)
    running.restart(FIRST)
    running.agree()
    assert len(running.sum(2)) == 1


def test_calls_past_the_rate_limit_are_refused_and_do_not_fill_the_log(idle, monkeypatch):
    monkeypatch.setattr(outgoing, "ANSWERS_IN_A_BURST", 3)
    monkeypatch.setattr(outgoing, "ANSWERS_PER_SECOND", 1e-9)
    idle.restart(FIRST)
    idle.begin()
    idle.agree(NAMES[1:])
    for _ in range(2):
        idle.ask(FIRST, calls.OFFER, roster=NAMES)
    for _ in range(20):
        with refused(Code.TOO_MANY_CALLS):
            idle.ask(FIRST, calls.OFFER, roster=NAMES)
    assert [sent.refusal for sent in idle.events(FIRST, "sent")] == [None, None, None, "TOO_MANY_CALLS"]


@settings(max_examples=600, suppress_health_check=list(HealthCheck))
@given(st.data())
def test_a_damaged_call_gets_a_named_refusal_and_never_faults_a_site(running, data):
    if not hasattr(running, "samples"):
        running.sum(1)
        peer = running.identity(SECOND)
        state = running.endorse(calls.ENDORSE_STATE, NAMES[1:], running.identity(FIRST), 1)
        running.samples = [
            (calls.BEGIN, wire.Proposed(proposal=running.proposal())),
            (calls.DECISION, wire.RunName()),
            (calls.OFFER, wire.Epoch(roster=NAMES)),
            (calls.DEAL, wire.Offers(offers=running.offers)),
            (calls.JOIN, wire.Join(offers=running.offers, share=running.shares[FIRST])),
            (calls.CONTRIBUTE, wire.Attempt(number=2, position=1)),
            (calls.OPEN, wire.Total(blocks=[b"short"])),
            (calls.ENDORSE_STATE, wire.Endorse(position=1, recipient=peer.certificate_der)),
            (calls.CATCH_UP, wire.Endorsed(from_sites=state)),
            (calls.FINISH, wire.Endorse(position=9, recipient=peer.certificate_der)),
            (calls.DELIVER, wire.Endorsed(from_sites=state)),
        ]
    call, request = running.samples[data.draw(st.integers(0, 10))]
    request.run = "run"
    body, noise = request.SerializeToString(), data.draw(st.binary(min_size=1, max_size=3))
    start = int(data.draw(st.floats(0, 1)) * len(body))
    message_type = data.draw(st.sampled_from([call.message_type] * 8 + ["system", ""]))
    damaged = body[:start] + noise + body[start + data.draw(st.sampled_from([len(noise), len(noise), 0, 10**6])) :]
    assert running.answer[FIRST](Parcel(1, message_type, damaged)).refusal != Code.SITE_FAULT


def test_refusals_cannot_flood_the_log(running, caplog):
    for call in (calls.OPEN, calls.CONTRIBUTE) * 200:
        with refused(Code.OUT_OF_ORDER):
            running.ask(FIRST, call)
    assert 100 <= len(caplog.records) < 110


@pytest.mark.parametrize("how", ["removed", "revoked"])
def test_ending_a_trust_stops_uploads_in_the_epoch_at_hand(running, how):
    running.sum(1)
    folder, registry = running.services.site(FIRST), running.services.registry
    if how == "removed":
        change_trust(folder, {}, [LAST], "it")
    else:
        registry.revoke(LAST)
        install_members(folder.path, registry.path / "members.toml")
    with refused(Code.UNTRUSTED_MEMBER):
        running.gather(2)
    with refused(Code.UNTRUSTED_SIGNER):
        running.agree()
    running.agree(NAMES[:3])
    assert len(running.sum(2)) == 1


def test_a_site_cannot_be_readmitted_again_and_again_but_a_roster_may_always_shrink(tmp_path, events):
    driver = Driver(Services(tmp_path, study_for(4, "training.rounds=14"), events))
    driver.begin()
    allowed = most_readmissions(4, len(driver.plan.sums))
    for pair in range(1 + allowed):
        for number, roster in enumerate([NAMES, NAMES[1:]], start=1 + 2 * pair):
            driver.agree(roster)
            driver.gather(number, 0)
    driver.restart(*NAMES)
    driver.agree(NAMES)
    with refused(Code.BAD_ROSTER):
        driver.gather(number + 1, 0)
    driver.agree(NAMES[1:])
    assert len(driver.sum(number + 1, 0)) == 1


def test_a_bad_row_is_quoted_in_a_private_file_and_not_in_the_error(idle):
    folder = idle.services.site(FIRST)
    (folder.path / "7.txt").write_text("Time,Parameter,Value\n00:00,RecordID,MARKED\n")
    idle.services.configure(FIRST, data_sets={"records": {"path": "7.txt", "format": "physionet-2012"}})
    with pytest.raises(UserError, match=r"records-problem\.txt") as caught:
        start_site(folder)
    report = folder.path / "records-problem.txt"
    assert "MARKED" not in str(caught.value)
    assert "MARKED" in report.read_text()
    assert report.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    "name", ["site.toml", "key.pem", "certificate.pem", "trusted.toml", "installed-members.toml", "events.parquet"]
)
def test_a_damaged_file_stops_the_site_at_start(idle, name):
    (idle.services.folder(FIRST) / name).write_bytes(b"damaged" * 100)
    with pytest.raises(UserError, match=FIRST):
        idle.restart(FIRST)
