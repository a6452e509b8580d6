import os

import pytest

from tests.extending.packages import install_all
from tests.extending.toys import toys_registered


@pytest.fixture(autouse=True)
def toys():
    with toys_registered():
        yield


@pytest.fixture(scope="session")
def packages_folder(tmp_path_factory):
    install_all(folder := tmp_path_factory.mktemp("packages"))
    return folder


@pytest.fixture
def packages(packages_folder, monkeypatch):
    """They are installed for this process, and for those that it starts."""
    monkeypatch.syspath_prepend(packages_folder)
    monkeypatch.setenv("PYTHONPATH", str(packages_folder), prepend=os.pathsep)
    return packages_folder
