"""A simulation's logs are deleted with it, so its message must hold the cause."""

import os

import pytest

from tests.support import eventually, study_for
from wardfed.data.synthetic import synthetic_icu_events
from wardfed.errors import RunFailed, UserError
from wardfed_coordinator.simulation import simulator
from wardfed_coordinator.simulation.processes import host
from wardfed_coordinator.simulation.split_rule import SplitRule
from wardfed_coordinator.simulation.splits import split_events

FAULTY_SITE = """
from wardfed_client.service import serve
from wardfed.securesum.ckks import SealFile
def load(self, item, content):
    raise LookupError("Mrs " + "Smith")
SealFile.load = load
"""
DYING = """
import os, sys, time
from wardfed.errors import UserError
def serve(folder):
    if folder.name == "raises":
        raise OSError("no " + "more sockets")
    if folder.name == "mistaken":
        raise UserError("ε is too high.\\nLower it.")
    if folder.name == "aborts":
        print("free(): invalid pointer", file=sys.stderr, flush=True)
        os._exit(134)
    time.sleep(60)
"""


@pytest.fixture
def write_service(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    return lambda source: (tmp_path / "service_under_test.py").write_text(source, encoding="utf-8")


def test_a_sites_fault_is_shown_by_its_kind_and_place(write_service, monkeypatch):
    write_service(FAULTY_SITE)
    monkeypatch.setattr(
        simulator, "host", lambda name, *rest: host(name.replace("wardfed_client.service", "service_under_test"), *rest)
    )
    study = study_for(3, "training.rounds=1", "model.kind=linear")
    with pytest.raises(RunFailed) as failure, simulator.simulator(study) as train:
        train(split_events(synthetic_icu_events(30), study, SplitRule.parse("iid")))
    message = str(failure.value)
    assert "(SITE_FAULT): LookupError at" in message
    assert 'service_under_test.py", line 5, in load' in message
    assert "own log" not in message
    assert "Mrs Smith" not in message


@pytest.mark.parametrize(
    ("name", "kind", "words"),
    [
        ("raises", RunFailed, ["raises ended unexpectedly", "line 6, in serve", "OSError: no more sockets"]),
        ("aborts", RunFailed, ["aborts ended unexpectedly, with status 134", "invalid pointer"]),
        ("mistaken", UserError, ["ε is too high.\nLower it."]),
    ],
)
def test_a_service_that_ends_is_reported_with_its_last_words(write_service, tmp_path, monkeypatch, name, kind, words):
    write_service(DYING)
    monkeypatch.setenv("PYTHONIOENCODING", "latin-1")
    folders = [tmp_path / "sound", tmp_path / name]
    for folder in folders:
        folder.mkdir()
    with host("service_under_test", tmp_path, 2) as services:
        services.start_services(folders)
        failure = eventually(services.failure)
    assert type(failure) is kind
    assert [one for one in words if one not in str(failure)] == []
    assert "Traceback" not in str(failure)
