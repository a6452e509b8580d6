"""The two guides, command by command as written, with each party in its own folder."""

import json
import re
import shutil

import pytest

from tests.guides import Reader
from tests.support import eventually, write_physionet
from wardfed.data.synthetic import synthetic_icu_events
from wardfed.results.model import TrainedModel
from wardfed_coordinator.simulation.simulator import Ports

HOSPITALS = ["north", "south", "west"]


@pytest.mark.timeout(900)
@pytest.mark.long
def test_the_guides_lead_from_nothing_to_a_pulled_model(tmp_path, request):
    coordinator = Reader("coordinator.md", tmp_path / "coordinator", AGGREGATOR=Ports().addresses(0).dial)
    (hub := tmp_path / "hub").mkdir()
    hospitals = {}
    for size, name in enumerate(HOSPITALS, start=101):
        records = write_physionet(synthetic_icu_events(size), tmp_path / f"{name}-records")
        hospitals[name] = Reader("hospital.md", tmp_path / name, RECORDS=str(records), RUN="first")

    def post(name, sender, recipient):
        assert "PRIVATE KEY" not in (tmp_path / sender / name).read_text()
        shutil.copy(tmp_path / sender / name, tmp_path / recipient)

    fingerprint = coordinator.types("consortium init").splitlines()[-1].strip()
    coordinator.types("invite hub")
    coordinator.types("invite north")
    for name in ["hub", *HOSPITALS]:
        post(f"{name}.invitation", "coordinator", name)
        coordinator.types("server init", hub) if name == "hub" else hospitals[name].types("site init")
        post(f"{name}.request", name, "coordinator")
    coordinator.types("sign")
    for name in ["hub", *HOSPITALS]:
        post("members.toml", "coordinator", name)
    coordinator.types("server trust", hub)
    services = [coordinator.starts("server run", request, hub)]
    for hospital in hospitals.values():
        assert f"{fingerprint}  coordinator (coordinator): trusted" in hospital.types("site trust")
        services.append(hospital.starts("site run", request))
    eventually(lambda: all("Connected" in log.read_text() for _, log in services[1:]))

    coordinator.types("study plan")
    digest = re.search("[0-9a-f]{64}", coordinator.types("run start"))[0]
    watcher, watched = coordinator.starts("run watch", request)
    eventually(lambda: watched.read_text().count("AWAITING_APPROVAL") == 3)
    for size, hospital in enumerate(hospitals.values(), start=101):
        assert re.search("first +icu-mortality .* awaiting approval", hospital.types("site studies"))
        shown = " ".join(hospital.types("site approve").split())
        for fact in (
            digest,
            "lactate",
            f"Patients {size} ",
            "No record",
            "ε = 1.59",
            "north, south, west",
            "Approved.",
        ):
            assert fact in shown
        assert hospital.typed + 1 <= 6  # With the command that installs wardfed.
    assert watcher.wait(120) == 0
    assert re.search(r"(?s)north: approved.*Round: 30 of 30.*Run first: finished", watched.read_text())

    assert "signed by north, south, west" in coordinator.types("run pull")
    pulled = coordinator.folder / "runs/first"
    assert json.loads((pulled / "summary.json").read_text())["rounds"] == 30
    models = [pulled / "model", *(tmp_path / name / "models/first" for name in HOSPITALS)]
    assert len({TrainedModel.load(folder).digest for folder in models}) == 1

    north = hospitals["north"]
    assert "In the cohort   101 patients" in north.types("site check")
    assert "connected" in north.types("site status")
    assert re.search(r"spent ε = 1\.59\d* of 8", north.types("site budget"))
    assert north.types("site audit").count("answered contribute") == 32
    north.types("site withdraw")
    north.types("site decline")
    north.types("site renew")

    coordinator.types("run start")
    assert "paused" in coordinator.types("run pause")
    assert re.search(r"(?s)first .* finished .*second .* paused", coordinator.types("run list"))
    assert "proposed" in coordinator.types("run resume")
    assert "cancelled" in coordinator.types("run cancel")
    coordinator.types("consortium revoke")
    eventually(lambda: "revoked" in services[-1][1].read_text())
    assert coordinator.untyped == north.untyped == []

    for process, log in services:
        process.terminate()
        assert process.wait(30) == 0
        assert "Traceback" not in log.read_text()
