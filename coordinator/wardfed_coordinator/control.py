"""The coordinator's side of the control API: start a run, watch it, and check what comes back."""

import secrets
import time
from collections.abc import Callable

import grpc

from wardfed.errors import Code, Refusal, RunFailed
from wardfed.identity.certificates import Identity, Role
from wardfed.identity.sealing import unseal
from wardfed.identity.signatures import Trust, sign
from wardfed.learning.plan import Plan
from wardfed.models.saved import TrainedModel
from wardfed_coordinator.outputs import Outcome
from wardfed_proto import calls
from wardfed_proto.endpoints import printable
from wardfed_proto.framing import FramingError, Parcel, from_frames
from wardfed_proto.v1 import protocol_pb2 as wire
from wardfed_proto.v1.control_pb2 import Results, RunName, RunStatus
from wardfed_proto.v1.control_pb2_grpc import ControlStub

_CONNECT_SECONDS = 120


def signed_proposal(plan: Plan, run: str, identity: Identity) -> wire.Signed:
    proposal = wire.Proposal(run=run, study=plan.study.to_bytes(), members=plan.study.members, blocks=plan.blocks)
    return calls.signed_to_wire(sign(identity, calls.PROPOSAL_TOPIC, proposal.SerializeToString()))


def run_study(
    channel: grpc.Channel, plan: Plan, identity: Identity, trust: Trust, on_progress: Callable[[int], object]
) -> Outcome:
    started = time.monotonic()
    control, run = ControlStub(channel), secrets.token_hex(8)
    try:
        status = control.StartRun(signed_proposal(plan, run, identity), _CONNECT_SECONDS, wait_for_ready=True)
        for status in control.WatchRun(RunName(run=run)):
            on_progress(status.sums_done)
        if status.state != RunStatus.FINISHED:
            raise RunFailed(f"The run failed. {printable(status.failure)}")
        results = next(from_frames(control.FetchResults(RunName(run=run))), Parcel()).body
        model = endorsed_model(calls.parse(Results, results), plan, run, identity, trust)
    except grpc.RpcError as error:
        raise RunFailed(f"A call to the aggregator failed: {printable(error.details())}.") from None
    except (Refusal, FramingError):
        raise RunFailed("The aggregator returned a model that the study's sites did not all sign.") from None
    return Outcome(model, plan.parameters, time.monotonic() - started, status.bytes_up, status.bytes_down)


def endorsed_model(results: Results, plan: Plan, run: str, identity: Identity, trust: Trust) -> TrainedModel:
    """The model, provided that every member signed its digest."""
    topic = calls.model_topic(run)
    endorsements = [
        calls.parse(wire.Endorsement, unseal(sealed.content, identity.key, topic)) for sealed in results.from_sites
    ]
    model = TrainedModel(plan.study, plan.privacy, b"".join(endorsement.weights for endorsement in endorsements))
    digest = model.digest
    statements = [calls.signed_from_wire(endorsement.model_digest) for endorsement in endorsements]
    signers = {trust.signer(statement, topic, Role.SITE).name for statement in statements if statement.body == digest}
    if signers != set(plan.study.members):
        raise Refusal(Code.UNTRUSTED_SIGNER)
    return model
