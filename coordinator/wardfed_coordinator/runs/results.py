"""A finished run's model. The aggregator only stores it, so nothing that it returns is taken on trust."""

from collections.abc import Callable

from wardfed.errors import Code, Refusal, RunFailed
from wardfed.identity.certificates import Role
from wardfed.learning.plan import Plan
from wardfed.study.schema import Study
from wardfed_coordinator.authority.registry import Registry
from wardfed_coordinator.runs.control import Control
from wardfed_coordinator.runs.outputs import Outcome, Signatures
from wardfed_coordinator.runs.view import RunView
from wardfed_proto import calls
from wardfed_proto.endorsements import Endorsements
from wardfed_proto.v1 import protocol_pb2 as wire
from wardfed_proto.v1.control_pb2 import Results, RunStatus


def outcome_of(results: bytes, status: RunStatus, registry: Registry, plan: Plan | None = None) -> Outcome:
    """Unseals a run's `results` and returns its outcome, or raises RunFailed unless enough sites have signed them.

    Giving the `plan` only spares working it out again.
    """
    trust = registry.trust()
    try:
        parsed = calls.parse(Results, results)
        trust.signer(calls.signed_from_wire(parsed.proposal), calls.PROPOSAL_TOPIC, Role.COORDINATOR)
        proposal = calls.parse(wire.Proposal, parsed.proposal.body)
        if proposal.run != status.run:
            raise Refusal(Code.UNKNOWN_RUN)
        plan = plan or Plan.of(Study.from_bytes(proposal.study))
        endorsements = Endorsements(plan.study, status.run, registry.identity(), trust)
        model, history, signed = endorsements.result_in(parsed.from_sites, plan)
    except Refusal:
        raise RunFailed("The aggregator returned a model that too few of the study's sites have signed.") from None
    return Outcome(
        model,
        plan,
        history,
        seconds=status.ended_at - status.started_at,
        bytes_up=status.bytes_up,
        bytes_down=status.bytes_down,
        ended_at=status.ended_at,
        signatures=Signatures(endorsements.topic("model"), signed),
    )


def run_to_end(
    control: Control, registry: Registry, plan: Plan, run: str, on_view: Callable[[RunView], object]
) -> Outcome:
    """Starts a run, passes its progress to `on_view` until it ends, and returns its checked outcome."""
    control.start(plan, run)
    status = control.watch(run, lambda status: on_view(RunView(status)))
    RunView(status).check_finished()
    return outcome_of(control.results(run), status, registry, plan)
