"""Catching up, and the finished model: both need the word of more sites than may collude."""

from contextlib import suppress
from dataclasses import replace

import pytest
from hypothesis import given, settings

from tests.support import mutations_of, refused, study_for
from wardfed.errors import Code
from wardfed.history import History
from wardfed.identity.certificates import Role
from wardfed.learning.checkpoint import Checkpoint
from wardfed.learning.recipe import initial_state
from wardfed_proto import calls
from wardfed_proto.endorsements import Endorsements

NAMES = FIRST, SECOND, THIRD, LAST = ["site-1", "site-2", "site-3", "site-4"]


@pytest.fixture
def behind(running):
    """The last site dropped out of attempt 2, and the others have opened attempt 3."""
    running.sum(1)
    running.gather(2)
    running.agree(NAMES[:3])
    running.sum(3, 1)
    return running


def side_of(driver, identity, run="run"):
    return Endorsements(driver.plan.study, run, identity, driver.services.registry.trust())


def test_a_site_catches_up_and_takes_part_again(behind):
    behind.ask(
        LAST, calls.CATCH_UP, from_sites=behind.endorse(calls.ENDORSE_STATE, NAMES[:2], behind.identity(LAST), 3)
    )
    behind.restart(LAST)
    behind.agree(NAMES)
    assert len(behind.sum(4)) == 1
    spans = [(span.first, span.last, span.roster) for span in behind.held(LAST)[4].history.spans]
    assert spans == [(1, 1, NAMES), (3, 3, NAMES[:3]), (4, 4, NAMES)]


def test_a_forged_catch_up_state_is_refused(behind):
    late, true = behind.identity(LAST), behind.held(FIRST)[3]
    forged = replace(true, state=true.state.updated(weights=true.state["weights"] + 1))
    colluder = side_of(behind, behind.identity(FIRST))
    invented = side_of(behind, behind.services.registry.authority().enrol(SECOND, Role.SITE))
    coordinator = side_of(behind, behind.services.registry.identity())
    honest = [behind.ask(name, calls.ENDORSE_STATE, position=3, recipient=late.certificate_der) for name in NAMES[1:3]]
    lie = colluder.of_state(forged, late.member, with_content=True)
    for parts in (
        [],
        [lie],
        [lie, lie],
        [lie, *honest],
        [colluder._sealed("state", true.digest, forged.to_bytes(), late.member), *honest],
        [lie, invented.of_state(forged, late.member, with_content=False)],
        [lie, coordinator.of_state(forged, late.member, with_content=False)],
        [lie, side_of(behind, behind.identity(SECOND), "other-run").of_state(forged, late.member, with_content=False)],
    ):
        with refused(Code.UNTRUSTED_SIGNER):
            behind.ask(LAST, calls.CATCH_UP, from_sites=parts)
    assert list(behind.held(LAST)) == [1]


def test_one_sites_lie_does_not_spoil_the_others_word(behind):
    late, true = behind.identity(LAST), behind.held(FIRST)[3]
    lie = side_of(behind, behind.identity(FIRST)).of_state(replace(true, history=History()), late.member, True)
    outdated = behind.endorse(calls.ENDORSE_STATE, [SECOND], late, 1)
    honest = behind.endorse(calls.ENDORSE_STATE, NAMES[1:3], late, 3)
    behind.ask(LAST, calls.CATCH_UP, from_sites=[*honest, lie, *outdated])
    assert behind.held(LAST)[3].digest == true.digest


def test_an_old_state_cannot_be_played_back(behind):
    old = behind.endorse(calls.ENDORSE_STATE, NAMES[:2], behind.identity(THIRD), 1)
    with refused(Code.OUT_OF_ORDER):
        behind.ask(THIRD, calls.CATCH_UP, from_sites=old)


def test_nothing_is_sealed_to_anyone_outside_the_study(behind):
    authority = behind.services.registry.authority()
    for stranger in (authority.enrol(LAST, Role.SITE), authority.enrol("x", Role.COORDINATOR)):
        for call in (calls.ENDORSE_STATE, calls.FINISH):
            with refused(Code.UNTRUSTED_SIGNER):
                behind.endorse(call, [FIRST], stranger, 3)
    with refused(Code.UNTRUSTED_SIGNER):
        behind.endorse(calls.ENDORSE_STATE, [FIRST], behind.services.registry.identity(), 3)


def test_the_model_reaches_the_coordinator_sealed_and_a_late_site_afterwards(behind):
    behind.sum(4)
    coordinator = behind.services.registry.identity()
    sealed = behind.endorse(calls.FINISH, NAMES[:3], coordinator, 4)
    model, history, signatures = side_of(behind, coordinator).result_in(sealed, behind.plan)
    assert (history.position, sorted(signatures)) == (4, NAMES[:3])
    assert model.arrays[-32:] not in sealed[0].content
    assert model.digest not in sealed[0].content
    for too_few in (sealed[:1], sealed[1:], [sealed[0], sealed[0]]):
        with refused(Code.UNTRUSTED_SIGNER):
            side_of(behind, coordinator).result_in(too_few, behind.plan)

    behind.restart(*NAMES)
    assert behind.ask(LAST, calls.CLOSE).lacks_model
    again = behind.endorse(calls.FINISH, NAMES[:2], behind.identity(LAST), 0)
    with refused(Code.UNTRUSTED_SIGNER):
        behind.ask(LAST, calls.DELIVER, from_sites=again[:1])
    behind.ask(LAST, calls.DELIVER, from_sites=again)
    assert behind.services.model_digests() == [model.digest] * 4
    assert list(behind.services.root.glob("sites/*/work/run")) == []


STORED = Checkpoint(initial_state(study_for(3)), History().with_attempt(1, NAMES)).to_bytes()


@settings(max_examples=400)
@given(mutations_of(STORED[:600]))
def test_a_damaged_state_is_refused_or_keeps_its_digest_through_storage(header):
    with suppress(ValueError):
        checkpoint = Checkpoint.from_bytes(header + STORED[600:])
        assert Checkpoint.from_bytes(checkpoint.to_bytes()).digest == checkpoint.digest
