"""Real sites behind their ClientApps, with the test in the place of an aggregator that breaks the rules."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.services import Services
from tests.support import refused, study_for
from wardfed.errors import Code, Refusal, UserError
from wardfed.identity.certificates import Role
from wardfed.learning.fedsgd import GradientSum
from wardfed.learning.plan import Plan
from wardfed.limits import MOST_KEY_EPOCHS
from wardfed.securesum.adding import EncryptedSum
from wardfed_client.service import answerer
from wardfed_client.site import Site
from wardfed_coordinator.control import endorsed_model, signed_proposal
from wardfed_proto import calls
from wardfed_proto.framing import Parcel
from wardfed_proto.v1 import protocol_pb2 as wire
from wardfed_proto.v1.control_pb2 import Results

STUDY = study_for(3, "training.rounds=2")
PLAN = Plan.of(STUDY)
NAMES = STUDY.members
FIRST = NAMES[0]


class Driver:
    def __init__(self, services):
        self.services = services
        self.sites = {name: Site(services.folder(name)) for name in NAMES}
        self.answer = {name: answerer(site) for name, site in self.sites.items()}

    def ask(self, name, call, request):
        reply = self.answer[name](Parcel(1, call.message_type, request.SerializeToString()))
        if reply.refusal:
            assert reply.body == b""
            raise Refusal(reply.refusal)
        return call.reply.FromString(reply.body)

    def ask_all(self, call, request):
        return [self.ask(name, call, request) for name in NAMES]

    def propose(self, run="run", plan=PLAN, signer=None):
        self.ask_all(calls.PROPOSE, signed_proposal(plan, run, signer or self.services.consortium.coordinator))

    def agree(self, epoch=1):
        offers = self.ask_all(calls.OFFER, wire.Epoch(number=epoch))
        shares = self.ask(FIRST, calls.DEAL, wire.Offers(offers=offers)).by_member
        self.joins = {name: wire.Join(offers=offers, share=shares[name]) for name in NAMES}
        for name, join in self.joins.items():
            self.ask(name, calls.JOIN, join)

    def gather(self, number):
        total = EncryptedSum()
        for upload in self.ask_all(calls.CONTRIBUTE, wire.Attempt(number=number, roster=NAMES)):
            total.add(upload.blocks)
        return wire.Ciphertexts(blocks=total.to_blocks())

    def sum(self, number):
        return {opened.blinded_state for opened in self.ask_all(calls.OPEN, self.gather(number))}

    def ledger(self, query):
        with closing(sqlite3.connect(self.services.folder(FIRST) / "ledger.sqlite")) as database:
            return database.execute(query).fetchall()


@pytest.fixture
def idle(tmp_path, events):
    return Driver(Services(tmp_path, STUDY, events))


@pytest.fixture
def running(idle):
    idle.propose()
    idle.agree()
    return idle


def test_a_whole_run_ends_in_one_model_that_only_the_coordinator_can_read(running):
    assert all(len(running.sum(number)) == 1 for number in (1, 2, 3))
    with refused(Code.OUT_OF_ORDER):
        running.gather(4)
    sealed = [running.ask(name, calls.FINISH, wire.Finish(with_weights=name == FIRST)) for name in NAMES]
    consortium = running.services.consortium

    def endorsed(parts):
        return endorsed_model(Results(from_sites=parts), PLAN, "run", consortium.coordinator, consortium.trust)

    model = endorsed(sealed)
    assert model.weights[-32:] not in sealed[0].content
    assert model.digest not in sealed[0].content
    assert running.ledger("SELECT attempt FROM charges") == [(1,), (2,), (3,)]
    for incomplete in (sealed[:2], sealed[1:], [*sealed[:2], sealed[1]]):
        with refused(Code.UNTRUSTED_SIGNER):
            endorsed(incomplete)


def test_what_leaves_real_sites_has_the_planned_noise(tmp_path, events):
    driver = Driver(Services(tmp_path, STUDY, events))
    for site in driver.sites.values():
        site._events = events.clear()
    driver.propose()
    driver.agree()
    driver.sum(1)
    site, totals = driver.sites[FIRST].participation, []
    for number in (2, 3):
        encrypted = driver.gather(number)
        totals.append(PLAN.sums[1].grid(3).decode(site._keys.open(encrypted.blocks, site._attempt.view)))
        driver.ask_all(calls.OPEN, encrypted)
    planned = PLAN.privacy.releases[1].noise_multiplier * STUDY.training.clip_norm * (3 / 2) ** 0.5
    assert np.std(totals) == pytest.approx(planned, rel=0.05)


def test_a_run_has_a_bounded_number_of_key_epochs(running):
    running.agree(epoch=MOST_KEY_EPOCHS)
    with refused(Code.OUT_OF_ORDER):
        running.agree(epoch=MOST_KEY_EPOCHS + 1)


def test_a_fault_while_accepting_frees_the_reservation(idle):
    idle.sites[FIRST]._events = None
    with refused(Code.SITE_FAULT):
        idle.propose()
    assert idle.ledger("SELECT epsilon FROM runs") == [(0,)]


def test_a_bad_row_is_quoted_in_a_private_file_and_not_in_the_error(tmp_path, events):
    folder = Services(tmp_path, STUDY, events).folder(FIRST)
    (folder / "7.txt").write_text("Time,Parameter,Value\n00:00,HR,MARKED\n")
    config = folder / "site.toml"
    config.write_text(config.read_text().replace("events.parquet", "7.txt").replace('"events"', '"physionet-2012"'))
    with pytest.raises(UserError, match=r"records-problem\.txt") as caught:
        Site(folder)
    report = folder / "records-problem.txt"
    assert "MARKED" not in str(caught.value)
    assert "MARKED" in report.read_text()
    assert report.stat().st_mode & 0o777 == 0o600


def test_only_an_approved_study_from_a_trusted_coordinator_is_accepted(idle):
    with refused(Code.STUDY_NOT_APPROVED):
        idle.propose(plan=Plan.of(study_for(3, "training.rounds=2", "privacy.colluders=0")))
    for signer in (idle.services.consortium.authority.enrol("stranger", Role.COORDINATOR), idle.sites[FIRST].identity):
        with refused(Code.UNTRUSTED_SIGNER):
            idle.propose(signer=signer)
    with refused(Code.MALFORMED_MESSAGE):
        idle.propose(run="../elsewhere")
    assert idle.ledger("SELECT * FROM runs") == []


def test_spending_outlives_a_restart_and_stops_replays_and_reruns(running):
    running.gather(1)
    restarted = Driver(running.services)
    with refused(Code.REPEATED_RUN):
        restarted.propose()
    with refused(Code.OVER_BUDGET):
        restarted.propose(run="again")
    assert restarted.ledger("SELECT run, epsilon FROM runs") == [("run", PLAN.privacy.epsilon)]


def test_a_reservation_is_freed_only_if_nothing_was_sent(running):
    running.ask_all(calls.ABANDON, wire.Nothing())
    running.propose(run="second")
    running.agree()
    running.gather(1)
    running.ask_all(calls.ABANDON, wire.Nothing())
    assert running.ledger("SELECT run, epsilon FROM runs") == [("run", 0), ("second", PLAN.privacy.epsilon)]


@pytest.mark.parametrize("roster", [NAMES[:2], [*NAMES, "site-4"], [*NAMES, FIRST], []])
def test_another_roster_gets_no_upload(running, roster):
    with refused(Code.BAD_ROSTER):
        running.ask(FIRST, calls.CONTRIBUTE, wire.Attempt(number=1, roster=roster))


def test_attempts_only_rise_and_only_after_an_opened_sum(running):
    running.sum(1)
    running.gather(2)
    for number in (0, 1, 3):
        with refused(Code.OUT_OF_ORDER):
            running.gather(number)
    with refused(Code.OUT_OF_ORDER):
        running.ask(FIRST, calls.FINISH, wire.Finish())


def test_asking_again_in_a_new_epoch_gives_the_same_total_and_costs_nothing(running):
    running.sum(1)
    running.sum(2)
    before = running.sites[FIRST].participation._state
    running.agree(epoch=2)
    running.sum(2)
    np.testing.assert_array_equal(running.sites[FIRST].participation._state.weights, before.weights)
    assert running.ledger("SELECT count(*) FROM charges") == [(2,)]


def test_a_failed_check_ends_the_epoch_for_good(running):
    total = running.gather(1)
    upload = running.ask(FIRST, calls.CONTRIBUTE, wire.Attempt(number=1, roster=NAMES))
    with refused(Code.FAILED_CHECK):
        running.ask(FIRST, calls.OPEN, upload)
    for call, request in ((calls.OPEN, total), (calls.JOIN, running.joins[FIRST]), (calls.OFFER, wire.Epoch(number=1))):
        with refused(Code.OUT_OF_ORDER):
            running.ask(FIRST, call, request)
    running.agree(epoch=2)
    assert len(running.sum(1)) == 1


def test_nothing_is_sent_when_the_charge_cannot_be_stored(running):
    running.ledger("DROP TABLE charges")
    with refused(Code.SITE_FAULT):
        running.gather(1)


def test_an_exception_leaves_as_a_code_and_its_text_reaches_no_log(running, monkeypatch, caplog):
    def fail(self, state, local):
        raise ValueError("patient " + str(4242 * 101))

    running.sum(1)
    monkeypatch.setattr(GradientSum, "contribute", fail)
    with refused(Code.SITE_FAULT):
        running.gather(2)
    assert "ValueError" in caplog.text
    assert "428442" not in caplog.text


@settings(max_examples=200, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from([*sorted(calls.MESSAGE_TYPES - {calls.ABANDON.message_type}), "system", ""]), st.binary())
def test_junk_gets_a_named_refusal_and_never_faults_a_site(running, message_type, body):
    assert running.answer[FIRST](Parcel(1, message_type, body)).refusal != Code.SITE_FAULT


@pytest.mark.parametrize("name", ["site.toml", "key.pem", "certificate.pem", "ledger.sqlite", "events.parquet"])
def test_a_damaged_file_stops_the_site_at_start(tmp_path, events, name):
    folder = Services(tmp_path, STUDY, events).folder(FIRST)
    (folder / name).write_bytes(b"damaged" * 100)
    with pytest.raises(UserError, match=FIRST):
        Site(folder)
