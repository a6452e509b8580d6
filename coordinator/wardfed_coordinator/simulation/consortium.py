"""A throw-away consortium, enrolled by the same steps as a real one."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from wardfed.identity.certificates import Role
from wardfed.identity.enrolment import accept_invitation, install_members, write_request
from wardfed.identity.members import MEMBERS_FILE, MemberList
from wardfed.limits import MOST_PARAMETERS
from wardfed.models.inputs import values_per_example, values_per_patient
from wardfed.privacy.units import PATIENT
from wardfed.study.schema import Study
from wardfed.study_files.encoder_files import EncoderFiles
from wardfed_client.config import DataSet, Policy, SiteConfig
from wardfed_client.decisions import change_trust, keep_approval, present_cohort
from wardfed_client.folder import SiteFolder
from wardfed_client.ledger.entries import Approved
from wardfed_client.setup import set_up_site
from wardfed_coordinator.authority.registry import ConsortiumConfig, Registry
from wardfed_server.config import CONFIG_FILE, AggregatorConfig

COORDINATOR = Path("coordinator")
AGGREGATOR = Path("aggregator")
SITES = Path("sites")
DATA_SET = "records"
RECORDS_FILE = "events.parquet"


@dataclass(frozen=True)
class Addresses:
    """Where a simulation's services are reached. Sites `dial` the aggregator, which binds to `listen`."""

    dial: str
    listen: str
    aggregator_metrics: str
    site_metrics: Sequence[str]


def found_consortium(
    root: Path, study: Study, shares: Sequence[pl.DataFrame], addresses: Addresses, runs: int = 1
) -> Registry:
    """Sets up a coordinator, an aggregator and a site for each share under `root`, and returns the registry.

    Each site trusts the others, approves this study, and has the budget for `runs` runs of it.
    """
    # The suffix keeps these names apart from any that the study gives a site.
    coordinator, aggregator = (f"{role}.{study.digest.hex()[:8]}" for role in (Role.COORDINATOR, Role.AGGREGATOR))
    config = ConsortiumConfig(name="wardfed simulation", aggregator=addresses.dial, coordinator=coordinator)
    registry = Registry.found(root / COORDINATOR, config)

    accept_invitation(root / AGGREGATOR, registry.invite(aggregator, Role.AGGREGATOR))
    # On one machine a slow site is still working, and leaving it out would only cost accuracy.
    settings = AggregatorConfig(listen=addresses.listen, metrics=addresses.aggregator_metrics, deadline_seconds=86_400)
    settings.save(root / AGGREGATOR / CONFIG_FILE)
    sites = [root / SITES / name for name in study.members]
    for path, share, metrics in zip(sites, shares, addresses.site_metrics, strict=True):
        allowing = config_allowing(study, runs, RECORDS_FILE, f"../../heads/{path.name}", addresses.dial, metrics)
        set_up_site(path, registry.invite(path.name, Role.SITE), allowing, environment={})
        write_records(path, share)

    if notes := study.embedded_notes:
        from wardfed_client.records.encoders import (
            encoder_folder,  # It brings torch, which the sites must not wait for.
        )

        files = EncoderFiles.pinned_by(notes)
        for link in (encoder_folder(path, notes) for path in sites):
            link.parent.mkdir()
            link.symlink_to(files.folder.resolve())

    registry.sign([write_request(path) for path in [root / AGGREGATOR, *sites]])
    for path in [root / AGGREGATOR, *sites]:
        members = install_members(path, registry.path / MEMBERS_FILE)
    for path in sites:
        trust_and_approve(SiteFolder(path, environment={}), members, study, runs)
    return registry


def write_records(folder: Path, share: pl.DataFrame) -> None:
    """Writes a site's share of the events into its folder. The file appears whole or not at all."""
    draft = folder / f".{RECORDS_FILE}"
    share.write_parquet(draft, compression="lz4", statistics=False)
    draft.replace(folder / RECORDS_FILE)


def trust_and_approve(site: SiteFolder, members: MemberList, study: Study, runs: int) -> None:
    """Says yes to all that a person would be asked. An earlier decision on the study stands."""
    peers = [member for member in members.in_good_standing.values() if member.role != Role.AGGREGATOR]
    (coordinator,) = (peer.name for peer in peers if peer.role == Role.COORDINATOR)
    approval = Approved(
        study_digest=study.digest.hex(), coordinator=coordinator, data_set=DATA_SET, runs=runs, by="the simulation"
    )
    change_trust(site, {peer.name: peer.fingerprint for peer in peers}, [], approval.by)
    if approval.study_digest not in site.ledger.read().decisions:
        keep_approval(site, approval, present_cohort(site, study, DATA_SET))


def config_allowing(
    study: Study, runs: int, records: str, ledger_head: str, aggregator: str, metrics: str | None = None
) -> SiteConfig:
    """Returns the settings of a site whose policy admits the study, and whose budget covers `runs` runs of it."""
    privacy = study.privacy
    data_set = DataSet(
        path=records,
        format="events",
        epsilon_per_run=privacy.epsilon,
        delta_per_run=privacy.delta,
        epsilon=runs * privacy.epsilon,
        delta=runs * privacy.delta,
    )
    return SiteConfig(
        aggregator=aggregator,
        metrics=metrics,
        ledger_head=ledger_head,
        policy=Policy(
            least_sites=study.least_roster,
            least_colluders=privacy.colluders,
            units=list(dict.fromkeys([PATIENT, privacy.unit])),
            most_parameters=MOST_PARAMETERS,
            most_values_per_example=values_per_example(study),
            most_values_per_patient=values_per_patient(study),
            networks=dict([study.pin] if study.pin else []),
        ),
        data_sets={DATA_SET: data_set},
    )
