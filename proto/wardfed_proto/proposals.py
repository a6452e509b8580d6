"""A plan in the form in which it is proposed. The coordinator makes it, and each site makes it again."""

from wardfed.learning.plan import Plan
from wardfed_proto.v1 import protocol_pb2 as wire


def proposal_of(plan: Plan, run: str) -> wire.Proposal:
    """Returns the proposal to carry out `plan` as the named run, with all that the aggregator needs to know of it."""
    study = plan.study
    return wire.Proposal(
        run=run,
        title=study.name,
        study=study.to_bytes(),
        members=study.members,
        blocks=plan.blocks,
        one_offs=[number for number, private_sum in enumerate(plan.sums, start=1) if private_sum.one_off],
        least_roster=study.least_roster,
        colluders=study.privacy.colluders,
    )
