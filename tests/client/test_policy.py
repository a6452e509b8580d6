"""Whether a site takes part: approvals, its policy and its budget."""

from contextlib import nullcontext
from dataclasses import replace
from datetime import timedelta

import pytest

from tests.support import refused, study_for, study_of
from wardfed.errors import Code, UserError
from wardfed.identity.authority import signing_request
from wardfed.identity.certificates import Role
from wardfed.identity.signatures import sign
from wardfed.learning.plan import Plan
from wardfed.models.weights import initial_weights
from wardfed.rates import RateLimit
from wardfed.study.warm_start import WarmStart
from wardfed_client import decisions
from wardfed_proto import calls
from wardfed_proto.v1 import protocol_pb2 as wire

FIRST = "site-1"
OTHER = Plan.of(study_for(4, "training.rounds=3", "privacy.epsilon=1"))


@pytest.fixture
def one(idle):
    idle.roster = [FIRST]
    idle.folder = idle.services.site(FIRST)
    return idle


def upload_once(driver):
    driver.roster = driver.names
    driver.begin()
    driver.agree()
    driver.gather(1)
    driver.roster = [FIRST]


def test_a_study_changed_after_approval_is_refused(one):
    one.ask(FIRST, calls.PROPOSE, proposal=one.proposal())
    with refused(Code.REPEATED_RUN):
        one.begin(plan=OTHER)
    with refused(Code.AWAITING_APPROVAL):
        one.begin("changed", plan=OTHER)
    one.run = "altered-on-the-way"
    altered = one.proposal()
    altered.body = altered.body.replace(b'"rounds":3', b'"rounds":9')
    with refused(Code.UNTRUSTED_SIGNER):
        one.ask(FIRST, calls.BEGIN, proposal=altered)
    assert one.spent(FIRST) == 0


def test_the_aggregators_part_of_a_proposal_must_match_the_study(one):
    proposal = wire.Proposal.FromString(one.proposal().body)
    proposal.least_roster = 2
    signed = sign(one.services.registry.identity(), calls.PROPOSAL_TOPIC, proposal.SerializeToString())
    with refused(Code.INVALID_STUDY):
        one.ask(FIRST, calls.BEGIN, proposal=calls.signed_to_wire(signed))


def test_only_a_trusted_coordinator_can_put_a_study_before_the_hospital(one):
    for signer in (one.services.registry.authority().enrol("stranger", Role.COORDINATOR), one.identity("site-2")):
        with refused(Code.UNTRUSTED_SIGNER):
            one.begin(signer=signer)
    with refused(Code.MALFORMED_MESSAGE):
        one.begin("../elsewhere")
    assert one.events(FIRST, "proposed") == []


def test_an_approval_is_for_the_coordinator_who_was_shown(one):
    other = one.services.registry.authority().enrol("other", Role.COORDINATOR)
    decisions.change_trust(one.folder, {"other": other.member.fingerprint}, [], "it")
    with refused(Code.AWAITING_APPROVAL):
        one.begin(signer=other)


def test_a_study_with_a_site_that_it_does_not_trust_is_refused(one):
    decisions.change_trust(one.folder, {}, ["site-4"], "it")
    with refused(Code.UNTRUSTED_MEMBER):
        one.begin()


@pytest.mark.parametrize(
    ("settings", "code"),
    [
        ({"policy": {"least_sites": 4}}, Code.TOO_FEW_SITES),
        ({"policy": {"least_colluders": 2}}, Code.TOO_FEW_COLLUDERS),
        ({"policy": {"units": []}}, Code.UNIT_NOT_ALLOWED),
        ({"policy": {"most_parameters": 3000}}, Code.MODEL_TOO_LARGE),
        ({"policy": {"most_values_per_example": 1000}}, Code.TOO_MANY_FEATURES),
        ({"policy": {"most_values_per_patient": 1000}}, Code.TOO_MANY_FEATURES),
        ({"data_sets": {"records": {"epsilon_per_run": 1.5}}}, Code.OVER_RUN_LIMIT),
        ({"data_sets": {"records": {"delta_per_run": 1e-6}}}, Code.OVER_RUN_LIMIT),
        ({"data_sets": {"records": {"epsilon": 1.5}}}, Code.OVER_BUDGET),
        ({"data_sets": {"records": {"delta": 1e-6}}}, Code.OVER_BUDGET),
    ],
)
def test_no_approval_lifts_a_limit(one, settings, code):
    one.services.configure(FIRST, **settings)
    with refused(code):
        one.begin()
    with pytest.raises(UserError, match=code.name):
        decisions.approve(one.folder, "run", "records", 1, "it")
    assert one.spent(FIRST) == 0


def test_a_rerun_or_another_study_past_the_budget_is_refused_after_a_restart_too(one):
    upload_once(one)
    one.ask(FIRST, calls.CLOSE)
    one.restart(FIRST)
    with refused(Code.REPEATED_RUN):
        one.begin()
    for run, plan in (("rerun", None), ("other", OTHER)):
        with refused(Code.OVER_BUDGET):
            one.begin(run, plan=plan)
    assert one.spent(FIRST) == one.plan.privacy.epsilon


def test_a_rerun_within_the_budget_needs_its_own_approval_and_reserves_again(one):
    one.services.configure(FIRST, data_sets={"records": {"epsilon": 8.0, "delta": 1e-4}})
    upload_once(one)
    with refused(Code.AWAITING_APPROVAL):
        one.begin("rerun")
    decisions.approve(one.folder, "rerun", "records", 1, "it")
    one.begin()
    assert one.spent(FIRST) == 2 * one.plan.privacy.epsilon


def test_beginning_spends_the_reservation_and_uses_up_the_approval(one):
    one.services.configure(FIRST, data_sets={"records": {"epsilon": 8.0, "delta": 1e-4}})
    one.begin()
    one.ask(FIRST, calls.CLOSE)
    assert one.spent(FIRST) == one.plan.privacy.epsilon
    with refused(Code.AWAITING_APPROVAL):
        one.begin("second")


def test_a_run_that_never_began_costs_nothing(one):
    one.ask(FIRST, calls.PROPOSE, proposal=one.proposal())
    one.ask(FIRST, calls.CLOSE)
    assert one.spent(FIRST) == 0
    one.begin("second")


def test_a_withdrawal_stops_a_run_at_once_and_for_good(one):
    upload_once(one)
    decisions.refuse(one.folder, "run", "withdrawn", "it")
    assert not (one.work(FIRST) / "run").exists()
    for call, fields in ((calls.CONTRIBUTE, {"number": 2}), (calls.OFFER, {"roster": one.names})):
        with refused(Code.WITHDRAWN):
            one.ask(FIRST, call, **fields)
    one.services.configure(FIRST, data_sets={"records": {"epsilon": 8.0, "delta": 1e-4}})
    decisions.approve(one.folder, "run", "records", 1, "it")
    with refused(Code.WITHDRAWN):
        one.begin()
    assert one.spent(FIRST) == one.plan.privacy.epsilon


def test_an_upload_in_the_making_does_not_leave_after_a_withdrawal(running, monkeypatch):
    keys = type(running.sites[FIRST].participation("run")._keys)
    seal, folder = keys.seal, running.services.site(FIRST)
    monkeypatch.setattr(
        keys, "seal", lambda *given: decisions.refuse(folder, "run", "withdrawn", "it") and seal(*given)
    )
    with refused(Code.WITHDRAWN):
        running.gather(1)


@pytest.mark.parametrize("alias", ["hr", "hospital_expire_flag"])
def test_a_study_that_names_one_variable_twice_or_reads_its_outcome_is_refused(one, alias):
    table = one.plan.study.model_dump()
    table["variables"]["categories"][alias] = [0, 1]
    with refused(Code.INVALID_STUDY):
        one.begin(plan=Plan.of(one.plan.study.checked(table, "The study")))


def test_a_rule_approves_only_what_it_names_and_never_what_was_declined(one):
    coordinator = one.services.registry.identity().name
    exposing = Plan.of(study_for(4, "training.rounds=3", "privacy.epsilon=1", "privacy.least_sites=2"))

    sizes = {"most_values_per_example": 2000, "most_values_per_patient": 2000}

    def with_rule(**changes):
        rule = {"coordinators": [coordinator], "data_set": "records", "most_epsilon": 1.0} | changes
        one.services.configure(FIRST, policy={"approve_by_rule": rule, "least_sites": 2} | sizes)

    for changes in ({"coordinators": ["other"]}, {"most_epsilon": 0.9}):
        with_rule(**changes)
        with refused(Code.AWAITING_APPROVAL):
            one.begin("by-rule", plan=OTHER)
    with_rule()
    with refused(Code.AWAITING_APPROVAL):
        one.begin("exposing", plan=exposing)
    given = WarmStart.of(bytes(32), initial_weights(study_for(3)))
    start = f'training.init={{source="{given.source}", weights="{given.weights}"}}'
    keys = "task.include.age.between=[57, 58]", "variables.codes.notes.buckets=8", "task.label=occurs", start
    for number, key in enumerate(keys):
        with refused(Code.AWAITING_APPROVAL):
            one.begin(f"picking-{number}", plan=Plan.of(study_for(4, "training.rounds=3", "privacy.epsilon=1", key)))
    one.begin("by-rule", plan=OTHER)
    assert [reserved.by_rule for reserved in one.events(FIRST, "reserved")] == [True]
    decisions.refuse(one.folder, "by-rule", "declined", "it")
    with refused(Code.DECLINED):
        one.begin("again", plan=OTHER)


def test_a_site_without_patients_answers_as_any_other(idle, events):
    idle.services.reapprove(FIRST, events.clear())
    idle.begin()
    idle.agree()
    idle.sum(1)
    answers = [[(sent.answer_to, sent.refusal) for sent in idle.events(name, "sent")] for name in idle.names[:2]]
    assert [answer for answer in answers[0] if answer[0] != "deal"] == answers[1]


@pytest.mark.parametrize(
    ("change", "is_alike"),
    [
        (['description="Death in hospital. "'], True),
        (["name=other", "training.rounds=2", "task.outcome=hospital_expire_flag"], True),
        (["task.outcome=sepsis"], True),
        (None, False),
    ],
)
def test_no_edit_gets_a_refused_study_past_the_rule_even_after_a_person_approves_another(one, change, is_alike):
    rule = {"coordinators": [one.services.registry.identity().name], "data_set": "records", "most_epsilon": 2.0}
    sizes = {"most_values_per_example": 10**4, "most_values_per_patient": 10**4}
    one.services.configure(FIRST, policy={"approve_by_rule": rule} | sizes)
    for one.run, plan in (("run", None), ("other", OTHER)):
        one.ask(FIRST, calls.PROPOSE, proposal=one.proposal(plan))
    decisions.refuse(one.folder, "run", "withdrawn", "it")
    decisions.approve(one.folder, "other", "records", 1, "it")
    one.run, unrelated = "edited", study_of({"window_hours": 0}, {"categories": {"ward": [1, 2]}}, 4)
    proposal = one.proposal(Plan.of(study_for(4, "training.rounds=3", *change) if change else unrelated))
    with refused(Code.AWAITING_APPROVAL) if is_alike else nullcontext():
        one.ask(FIRST, calls.PROPOSE, proposal=proposal)


def test_working_files_are_owner_only_and_tagged_against_backups(running):
    running.gather(1)
    work = running.work(FIRST)
    assert {path.stat().st_mode & 0o077 for path in [work, *work.rglob("*")]} == {0}
    assert (work / "CACHEDIR.TAG").read_text().startswith("Signature: 8a477f597d28d172789f06886806bc55")


def test_renaming_or_doubling_a_data_set_does_not_renew_its_budget(one):
    upload_once(one)
    config = one.folder.path / "site.toml"
    original = config.read_text()
    config.write_text(original.replace("data_sets.records", "data_sets.fresh"))
    with pytest.raises(UserError, match="no longer names"):
        one.restart(FIRST)
    config.write_text(original)
    one.services.configure(FIRST, data_sets={"again": {"path": "./events.parquet", "format": "events"}})
    with pytest.raises(UserError, match="double their budget"):
        one.restart(FIRST)


def test_no_name_can_make_a_command_hit_another_study(one):
    digest = one.plan.study.digest.hex()
    one.begin()
    with refused(Code.MALFORMED_MESSAGE):
        one.begin(digest, plan=OTHER)
    for one.run in (digest[:12], "icu-mortality"):
        with refused(Code.OVER_BUDGET):
            one.ask(FIRST, calls.PROPOSE, proposal=one.proposal(OTHER))
    ledger_state = one.folder.ledger.read()
    assert decisions.find_study(ledger_state, digest).proposed.run == "run"
    for wanted in (digest[:12], "icu-mortality"):
        with pytest.raises(UserError, match="several studies"):
            decisions.refuse(one.folder, wanted, "withdrawn", "it")


def test_not_even_the_finished_model_leaves_after_a_withdrawal(running):
    running.sum(1)
    coordinator = running.services.registry.identity()
    running.endorse(calls.FINISH, [FIRST], coordinator, 1)
    decisions.refuse(running.services.site(FIRST), "run", "withdrawn", "it")
    with refused(Code.WITHDRAWN):
        running.endorse(calls.FINISH, [FIRST], coordinator, 1)


def test_an_oversized_study_is_refused_before_it_is_stored(one):
    proposal = wire.Proposal.FromString(one.proposal().body)
    proposal.study += b" " * 2**20
    signed = sign(one.services.registry.identity(), calls.PROPOSAL_TOPIC, proposal.SerializeToString())
    with refused(Code.INVALID_STUDY):
        one.ask(FIRST, calls.PROPOSE, proposal=calls.signed_to_wire(signed))
    assert one.events(FIRST, "proposed") == []


def test_a_paid_run_outlives_the_coordinators_certificate_but_a_new_one_does_not(running):
    registry = running.services.registry
    own = registry.identity()
    request = signing_request(own.key, own.name)
    old = replace(
        own, certificate=registry.authority().issue(request, own.name, Role.COORDINATOR, (), timedelta(minutes=-1))
    )
    running.sum(1)
    running.begin(signer=old)
    assert running.endorse(calls.FINISH, [FIRST], old, 1)
    with refused(Code.UNTRUSTED_SIGNER):
        running.begin("new", signer=old)


@pytest.mark.parametrize("name", ["icu-mortality ", "icu  mortality", "icu-mort\u0430lity", "a" * 64])
def test_a_studys_name_cannot_pass_for_anothers(name):
    with pytest.raises(UserError, match="name"):
        study_for(3, f'name="{name}"')


def test_the_run_that_waits_is_the_one_that_a_digest_finds(one):
    for one.run in ("first", "second"):
        one.ask(FIRST, calls.PROPOSE, proposal=one.proposal())
    one.ask(FIRST, calls.CLOSE)
    assert decisions.find_study(one.folder.ledger.read(), one.plan.study.digest.hex()).proposed.run == "first"


def test_only_filed_proposals_count_against_their_limit(one):
    one.sites[FIRST].new_proposals = RateLimit(1e-9, burst=1)
    (one.folder.models / "run").mkdir(parents=True)
    for _ in range(3):
        with refused(Code.REPEATED_RUN):
            one.begin()
    one.begin("second")
    with refused(Code.TOO_MANY_CALLS):
        one.begin("third")


def test_ending_the_trust_in_the_coordinator_stops_uploads(running):
    decisions.change_trust(running.services.site(FIRST), {}, [running.services.registry.identity().name], "it")
    with refused(Code.UNTRUSTED_SIGNER):
        running.gather(1)
