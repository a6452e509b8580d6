"""The aggregator's state, as each scrape finds it."""

from collections import Counter
from collections.abc import Iterator

from prometheus_client import Metric

from wardfed.identity.certificates import Identity, Role
from wardfed_proto.monitoring import certificate_expiry
from wardfed_proto.statuses import state_of
from wardfed_proto.v1.control_pb2 import RunStatus
from wardfed_server.metrics import ALL
from wardfed_server.runs import RunStore, is_in_hand
from wardfed_server.transport.links import SiteLinks
from wardfed_server.transport.membership import Membership

_OPEN_STATES = ("proposed", "queued", "running", "waiting", "paused")


def gauges(identity: Identity, membership: Membership, links: SiteLinks, runs: RunStore) -> Iterator[Metric]:
    """Yields the gauges of certificates, connected sites and runs, as they are now."""
    yield certificate_expiry(identity)

    listed, connected = membership.listed, set(links.connected())
    members = {name: one for name, one in listed.in_good_standing.items() if one.role != Role.AGGREGATOR}
    sites = {name: name in connected for name, one in members.items() if one.role == Role.SITE}
    expiry = {name: listed.certificates[name].not_valid_after_utc.timestamp() for name in members}
    yield ALL.gauge("connected_sites", "Sites with an open link.", len(connected))
    yield ALL.gauges("site_connected", "Whether a site on the member list has a link.", "site", sites)
    yield ALL.gauges("member_certificate_expiry_timestamp_seconds", "When it expires.", "member", expiry)

    statuses = runs.all()
    states = Counter(map(state_of, statuses))
    yield ALL.gauges("open_runs", "Runs that have not ended.", "state", {one: states[one] for one in _OPEN_STATES})
    latest = max(statuses, key=lambda status: (is_in_hand(status), status.started_at), default=RunStatus())
    progress = latest.progress.attempt / max(1, latest.attempts_planned)
    yield ALL.gauge("run_progress_ratio", "Of the run in hand, or else of the latest to start.", progress)
