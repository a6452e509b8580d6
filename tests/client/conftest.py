import copy
import shutil

import pytest

from tests.client.driver import Driver
from tests.services import Services
from tests.support import study_for
from wardfed_coordinator.authority.registry import Registry


@pytest.fixture(scope="session")
def founded(tmp_path_factory, events):
    """Tests take a copy, as founding takes longer than most of them do."""
    return Services(tmp_path_factory.mktemp("founded"), study_for(4, "training.rounds=3"), events)


@pytest.fixture
def idle(tmp_path, founded):
    """Four sites, of which a round needs three, with approval and budget for one run of five sums."""
    services = copy.copy(founded)
    services.root, services.processes = shutil.copytree(founded.root, tmp_path, dirs_exist_ok=True), {}
    services.registry = Registry(services.folder("coordinator"))
    return Driver(services)


@pytest.fixture
def running(idle):
    idle.begin()
    idle.agree()
    return idle
