"""A throw-away consortium: a new authority, and a folder for each service."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl
import tomli_w

from wardfed.identity.authority import Authority
from wardfed.identity.certificates import Identity, Role
from wardfed.identity.signatures import Trust
from wardfed.settings import Settings
from wardfed.study.schema import Study
from wardfed_client import config as site_settings
from wardfed_proto.endpoints import host_and_port
from wardfed_server import config as aggregator_settings

AGGREGATOR = Path("aggregator")
SITES = Path("sites")
_RECORDS_FILE = "events.parquet"


@dataclass(frozen=True)
class Addresses:
    dial: str
    listen: str
    aggregator_metrics: str
    site_metrics: Sequence[str]


@dataclass(frozen=True)
class Consortium:
    authority: Authority
    coordinator: Identity
    trust: Trust


def found_consortium(
    root: Path, study: Study, shares: Sequence[pl.DataFrame], addresses: Addresses, runs: int = 1
) -> Consortium:
    """Each site trusts the others, approves this study, and has the budget for `runs` runs of it."""
    authority = Authority.create("wardfed simulation")
    # The suffix keeps the name apart from any that the study gives a site.
    coordinator = authority.enrol("coordinator." + study.digest.hex()[:8], Role.COORDINATOR)
    sites = [authority.enrol(name, Role.SITE) for name in study.members]
    trusted = {identity.name: identity.member.fingerprint for identity in [coordinator, *sites]}

    _furnish(
        root / AGGREGATOR / aggregator_settings.CONFIG_FILE,
        aggregator_settings.AggregatorConfig(listen=addresses.listen, metrics=addresses.aggregator_metrics),
        authority.enrol("aggregator", Role.AGGREGATOR, [host_and_port(addresses.dial)[0]]),
    )
    for identity, share, metrics in zip(sites, shares, addresses.site_metrics, strict=True):
        config = site_settings.SiteConfig(
            aggregator=addresses.dial,
            metrics=metrics,
            records=site_settings.Records(path=_RECORDS_FILE, format="events"),
            budget=site_settings.Budget(epsilon=runs * study.privacy.epsilon, delta=runs * study.privacy.delta),
            approved_studies=[study.digest.hex()],
            trusted=trusted,
        )
        folder = root / SITES / identity.name
        _furnish(folder / site_settings.CONFIG_FILE, config, identity)
        share.write_parquet(folder / _RECORDS_FILE, compression="lz4", statistics=False)
    return Consortium(authority, coordinator, Trust(authority.certificate, trusted))


def _furnish(config_path: Path, config: Settings, identity: Identity) -> None:
    config_path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    config_path.write_text(tomli_w.dumps(config.model_dump()))
    identity.save(config_path.parent)
