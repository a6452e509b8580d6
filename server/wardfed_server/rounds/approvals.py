"""What the sites' answers mean for a run: it is ready, it is still undecided, or too few can take part."""

from wardfed.errors import Code
from wardfed_proto.v1.control_pb2 import RunStatus
from wardfed_server.transport.caller import explain

# These say nothing about the hospital's decision.
_UNREACHABLE = (Code.SITE_LOST, Code.TOO_SLOW)


def note_answer(status: RunStatus, name: str, refusal: Code | None) -> None:
    """Records a site's answer to a proposal in `status`. A `refusal` of None is an approval."""
    site = status.sites[name]
    site.refusal = refusal or 0
    if refusal not in _UNREACHABLE:
        site.approved = refusal is None


def final_refusals(status: RunStatus) -> dict[str, Code]:
    """Returns the refusals that waiting will not change, by site."""
    codes = {name: Code(site.refusal) for name, site in status.sites.items() if site.refusal}
    return {name: code for name, code in codes.items() if code.is_final}


def why_hopeless(status: RunStatus, needed: int) -> str | None:
    """Returns why the run can never have the `needed` number of sites, or None if it still can."""
    out = final_refusals(status)
    if len(status.sites) - len(out) >= needed:
        return None
    return f"The run needs {needed} of its {len(status.sites)} sites. {explain(out)}."


def place_in_queue(status: RunStatus) -> None:
    """Sets a run that has not begun to proposed, queued or failed, by its sites' answers.

    People take days to decide, so the deadline does not apply to them.
    """
    approved = sum(site.approved for site in status.sites.values())
    all_decided = approved + len(final_refusals(status)) == len(status.sites)
    if reason := why_hopeless(status, status.least_roster):
        status.state, status.reason = RunStatus.FAILED, reason
    elif approved >= status.least_roster and (all_decided or status.without_undecided):
        status.state = RunStatus.QUEUED
    else:
        status.state = RunStatus.PROPOSED


def awaits_start(status: RunStatus) -> bool:
    """Says whether a run is proposed or queued, and has not made its first attempt."""
    return status.state <= RunStatus.QUEUED and not status.progress.attempt
