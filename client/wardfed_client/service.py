"""The site as a process: its ports, and the function that answers a call, whichever way it came."""

import logging
from collections.abc import Callable
from pathlib import Path

from wardfed_client import metrics
from wardfed_client.app import build_client_app
from wardfed_client.folder import SiteFolder
from wardfed_client.gauges import Gauges
from wardfed_client.ledger.journal import Unsound
from wardfed_client.site import Site
from wardfed_client.transport.answering import answering_with
from wardfed_client.transport.connection import keep_dialling
from wardfed_client.transport.listening import keep_listening
from wardfed_client.transport.presence import Presence, only_service
from wardfed_proto.framing import Parcel
from wardfed_proto.health import LINK, Health

log = logging.getLogger(__name__)

_METRICS_PORT = 9465


def serve(path: Path) -> None:
    """Runs the site whose folder is `path`, answering the aggregator until the process is stopped."""
    folder = SiteFolder(path)
    with only_service(folder.path) as announce:
        site, config, gauges = start_site(folder), folder.config(), Gauges(path)
        metrics_address = metrics.ALL.serve(config.metrics, _METRICS_PORT, gauges)
        health = Health(config.health)

        def report(link: Presence) -> None:
            gauges.connected = link.connected
            health.set(LINK, link.connected)
            announce(link.model_copy(update={"metrics": metrics_address}))

        report(Presence())
        log.info("%s is up, with metrics on %s", folder.identity().name, metrics_address)
        (keep_listening if config.relay_socket else keep_dialling)(folder, answerer(site), report)


def start_site(folder: SiteFolder) -> Site:
    """Checks the folder, and returns the site, ready for calls.

    A mistake in the folder stops the start. An unsound ledger does not, so that the coordinator hears of it.
    """
    folder.identity()
    folder.trust()
    site = Site(folder)
    try:
        folder.admission_policy(folder.ledger.read())
        site.tidy()
    except Unsound as unsound:
        log.error("%s", unsound)
    return site


def answerer(site: Site) -> Callable[[Parcel], Parcel]:
    """Returns the function that answers one call to `site`, whichever transport brought it."""
    return answering_with(build_client_app(site), site.folder.identity().name)
