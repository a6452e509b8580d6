"""A throw-away consortium on loopback, with a coordinator and an aggregator. Its authority can enrol any site."""

from pathlib import Path

from wardfed.identity.certificates import Role
from wardfed.identity.enrolment import accept_invitation, install_members, write_request
from wardfed.identity.members import MEMBERS_FILE
from wardfed_coordinator.authority.registry import ConsortiumConfig, Registry
from wardfed_coordinator.simulation.simulator import Ports
from wardfed_server.config import CONFIG_FILE, AggregatorConfig

AGGREGATOR = "aggregator"


def found(root: Path) -> Registry:
    addresses, folder = Ports().addresses(0), root / AGGREGATOR
    registry = Registry.found(root / "coordinator", ConsortiumConfig(name="benchmark", aggregator=addresses.dial))
    accept_invitation(folder, registry.invite(AGGREGATOR, Role.AGGREGATOR))
    AggregatorConfig(listen=addresses.listen, metrics=addresses.aggregator_metrics).save(folder / CONFIG_FILE)
    registry.sign([write_request(folder)])
    install_members(folder, registry.path / MEMBERS_FILE)
    return registry
