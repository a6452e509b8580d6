"""A proposal's way into the ledger: checked and filed, then reserved once it is approved."""

import functools
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from wardfed.errors import Code, Refusal, UserError
from wardfed.identity.certificates import Role
from wardfed.learning.plan import Plan
from wardfed.limits import MOST_OPEN_RUNS, MOST_SETTINGS_BYTES
from wardfed.rates import RateLimit
from wardfed.study.schema import Study
from wardfed.study_files.defaults import check_against_dictionary
from wardfed_client.config import Policy
from wardfed_client.folder import SiteFolder
from wardfed_client.ledger import entries
from wardfed_client.ledger.state import Account
from wardfed_client.policy import check_network
from wardfed_proto import calls
from wardfed_proto.endpoints import remote_text
from wardfed_proto.proposals import proposal_of
from wardfed_proto.v1 import protocol_pb2 as wire

log = logging.getLogger(__name__)


def plan_of(signed_study: bytes, policy: Policy) -> Plan:
    """Returns the study's plan. Making one runs the study's network, so the site must allow that first."""
    check_network(_parsed(signed_study), policy)
    return _planned(signed_study)


@functools.lru_cache(MOST_OPEN_RUNS)
def _parsed(signed_study: bytes) -> Study:
    with _refusing_invalid():
        check_against_dictionary(study := Study.from_bytes(signed_study))
        return study


@functools.lru_cache(MOST_OPEN_RUNS)
def _planned(signed_study: bytes) -> Plan:
    with _refusing_invalid():
        return Plan.of(_parsed(signed_study))


@contextmanager
def _refusing_invalid() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise Refusal(Code.INVALID_STUDY, remote_text(str(error))) from None


def file_proposal(folder: SiteFolder, request: wire.Proposed, rate: RateLimit) -> None:
    """Checks a signed proposal and enters it in the ledger, or raises Refusal.

    Only a trusted coordinator can put a study before the hospital. One run's name means one study.
    """
    signed = calls.signed_from_wire(request.proposal)
    account = folder.ledger.read().accounts.get(request.run)
    # A run that has been paid for outlives the certificate under which it was proposed.
    trust = replace(folder.trust(), allow_expired=bool(account and account.data_set))
    coordinator = trust.signer(signed, calls.PROPOSAL_TOPIC, Role.COORDINATOR)
    proposal = calls.parse(wire.Proposal, signed.body)
    if proposal.run != request.run or not re.fullmatch(calls.RUN_NAME_PATTERN, proposal.run):
        raise Refusal(Code.MALFORMED_MESSAGE)
    if len(proposal.study) > MOST_SETTINGS_BYTES:
        raise Refusal(Code.INVALID_STUDY)
    if account is None and not rate.has_room():
        raise Refusal(Code.TOO_MANY_CALLS)
    plan = plan_of(proposal.study, folder.config().policy)
    if proposal != proposal_of(plan, proposal.run) or folder.identity().name not in plan.study.members:
        raise Refusal(Code.INVALID_STUDY)
    assert plan.privacy is not None
    proposed = entries.Proposed(
        run=proposal.run,
        coordinator=coordinator.name,
        study_digest=plan.study.digest.hex(),
        study=proposal.study.decode(),
        sums=len(plan.sums),
        parameters=plan.parameters,
        cost=plan.privacy,
    )
    with folder.ledger.held() as ledger_state:
        if known := ledger_state.accounts.get(proposal.run):
            if known.proposed != proposed:
                raise Refusal(Code.REPEATED_RUN)
        elif proposal.run in ledger_state.carried.used_runs or (folder.models / proposal.run).exists():
            raise Refusal(Code.REPEATED_RUN)
        elif sum(account.is_open for account in ledger_state.accounts.values()) >= 2 * MOST_OPEN_RUNS:
            raise Refusal(Code.TOO_MANY_CALLS)
        else:
            folder.ledger.append(proposed)
            rate.take()
            log.info("Run %s of %s has been proposed. See `wardfed site studies`", proposal.run, plan.study.name)


def decide(folder: SiteFolder, run: str, *, reserve: bool) -> Account:
    """Returns the run's account, or raises Refusal unless the site takes part. `reserve` also reserves its cost.

    The check and the reservation are one step, whoever else is at work.
    """
    with folder.ledger.held() as ledger_state:
        account = ledger_state.account(run)
        if (reservation := folder.admission_policy(ledger_state).admit(account)) and reserve:
            folder.ledger.append(reservation)
        return account
