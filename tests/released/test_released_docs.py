"""The commands and the example that the released docs show, from a copy that no later edit reaches."""

import json
import os
import re
import shlex
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
import typer

from tests import processes
from tests.modalities.documents.made_up_documents import write_documents
from tests.released.fixtures import RELEASED, read_json
from tests.serving.running import serving
from tests.support import WARDFED, eventually, write_physionet
from wardfed.data.synthetic import synthetic_icu_events
from wardfed.study_files.loading import load_study
from wardfed_coordinator.cli import app
from wardfed_coordinator.simulation.simulator import Ports

COMMANDS = read_json("docs/commands.json")
BRIEFLY = " --set training.rounds=2"


class Reader:
    """Someone who types a page's commands, in its order."""

    def __init__(self, page, folder, **variables):
        self.untyped, self.folder = list(COMMANDS[page]), folder
        self._environment = os.environ | {"XDG_STATE_HOME": str(folder / "../state")} | variables
        folder.mkdir(exist_ok=True)

    def _next(self, expected):
        assert expected in self.untyped[0]
        return self.untyped.pop(0)

    def types(self, expected, more="", folder=None):
        options = self._shell(self._next(expected) + more, folder)
        result = processes.run(**options, input="y\n" * 9)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def starts(self, expected, request, folder=None):
        log = (folder or self.folder).with_suffix(".log")
        with log.open("w") as file:
            process = processes.start(**self._shell(self._next(expected), folder), stdout=file, stderr=file)
        request.addfinalizer(lambda: (process.kill(), process.wait()))
        return log

    def serves(self):
        """On a free port, where the page takes the default one."""
        return serving(self.folder, *(self.folder / model for model in shlex.split(self._next("serve"))[2:]))

    def _shell(self, line, folder):
        place = {"cwd": folder or self.folder, "env": self._environment}
        words = subprocess.check_output(["bash", "-c", rf"printf '%s\0' {line}"], text=True, **place).split("\0")
        assert words[0] == "wardfed"
        return {"command": [WARDFED, *words[1:-1]], **place}


@pytest.mark.parametrize("page", COMMANDS)
def test_every_command_and_option_still_exists(page):
    for line in COMMANDS[page]:
        command, words = typer.main.get_command(app), line.split()[1:]
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        options = {option for parameter in command.params for option in parameter.opts}
        assert set(re.findall(r"--[a-z-]+", line)) <= options, line


@pytest.fixture(scope="module")
def readme(tmp_path_factory):
    """Its reader, who has simulated a study and scored the records."""
    folder, events = tmp_path_factory.mktemp("readme"), synthetic_icu_events(100)
    named_stay = pl.col("subject_id").replace(events["subject_id"][0], "132539")
    write_physionet(events.with_columns(named_stay), folder / "DIR")
    reader = Reader("README.md", folder)
    assert "ε = 1.59" in reader.types("study plan")
    assert "5 sites trained" in reader.types("simulate", BRIEFLY)
    reader.types("predict")
    return reader


def test_the_readme_leads_from_records_to_predictions(readme):
    risks = pl.read_csv(readme.folder / "runs/risk.csv")
    assert (risks.columns, risks.height) == (["id", "probability"], 100)


@pytest.mark.long
def test_the_readme_goes_on_to_explain_and_serve_the_model(readme):
    assert "132539. Death in hospital" in readme.types("explain")
    with readme.serves() as service:
        assert service.answer("icu-mortality", {"values": {"heart_rate": {"value": 112, "hour": 1}}})["probability"] > 0


@pytest.mark.long
def test_the_python_example_runs(tmp_path):
    check = "assert risk['id'].to_list() == ['A7'] and abs(risk['probability'][0] - same_risk[0]) < 1e-5"
    program = f"{(RELEASED / 'docs/example.txt').read_text()}\n{check}"
    result = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert float(result.stdout.split()[0]) <= 1.6


@pytest.mark.long
def test_the_guides_lead_from_nothing_to_a_pulled_model(tmp_path, request):
    coordinator = Reader("coordinator.md", tmp_path / "coordinator", AGGREGATOR=Ports().addresses(0).dial)
    records = write_physionet(synthetic_icu_events(100), tmp_path / "records")
    names = "north", "south", "west"
    hospitals = [Reader("hospital.md", tmp_path / name, RECORDS=str(records), RUN="first") for name in names]
    (hub := tmp_path / "hub").mkdir()
    members = [hub, *(hospital.folder for hospital in hospitals)]

    def post(name, sender, recipient):
        (recipient / name).write_bytes((sender / name).read_bytes())

    for step in ("consortium init", "invite hub", "invite north"):
        coordinator.types(step)
    for member in members:
        post(f"{member.name}.invitation", coordinator.folder, member)
    coordinator.types("server init", folder=hub)
    for hospital in hospitals:
        hospital.types("site init")
    for member in members:
        post(f"{member.name}.request", member, coordinator.folder)
    coordinator.types("consortium sign")
    for member in members:
        post("members.toml", coordinator.folder, member)
    coordinator.types("server trust", folder=hub)
    coordinator.starts("server run", request, hub)
    for hospital in hospitals:
        hospital.types("site trust")
    logs = [hospital.starts("site run", request) for hospital in hospitals]
    eventually(lambda: all("Connected" in log.read_text() for log in logs))

    coordinator.types("study plan")
    coordinator.types("run start")
    watched = coordinator.starts("run watch", request)
    eventually(lambda: watched.read_text().count("AWAITING_APPROVAL") == 3)
    for hospital in hospitals:
        assert "awaiting approval" in hospital.types("site studies")
        assert "Approved." in hospital.types("site approve")
    eventually(lambda: "Run first: finished" in watched.read_text(), 300)
    assert "signed by north, south, west" in coordinator.types("run pull")
    assert json.loads((coordinator.folder / "runs/first/summary.json").read_text())["rounds"] == 30
    for reader in (hospitals[0], coordinator):
        while reader.untyped:
            reader.types("wardfed")


@pytest.mark.long
def test_the_chronic_disease_page_leads_to_a_questionnaire(tmp_path):
    reader, random = Reader("chronic-disease.md", tmp_path), np.random.default_rng(0)
    for name in ("diabetes", "stroke"):
        study = load_study(str(RELEASED / f"studies/{name}.toml"))
        columns = {code: random.uniform(*one.normal, 200) for code, one in study.variables.static.items()}
        columns |= {code: random.choice(one.levels, 200) for code, one in study.variables.categories.items()}
        pl.DataFrame(columns | {name: random.choice(2, 200)}).write_csv(tmp_path / f"{name}.csv")
        reader.types(f"simulate {name}", BRIEFLY)
    with reader.serves() as service:
        assert service.client.get("/").status_code == 200
        assert all(name in service.client.get("/models").text for name in ("diabetes", "stroke"))


@pytest.mark.long
def test_the_ecg_page_leads_to_explained_beats(tmp_path):
    from tests.modalities.ecg.hearts import write_record  # It brings wfdb, which is slow to load.

    for seed in range(5):
        write_record(tmp_path / "mitdb", f"10{seed}", seed=seed)
    beat = write_record(tmp_path / "holter", "200")[5]
    reader = Reader("ecg.md", tmp_path)
    reader.untyped = [line.replace("200:225", f"200:{beat}") for line in reader.untyped]
    reader.types("simulate", BRIEFLY)
    reader.types("predict")
    assert pl.read_csv(tmp_path / "beats.csv").columns == ["id", "N", "S", "V", "F"]
    assert f"200:{beat}" in reader.types("explain")
    reader.types("explain")
    assert "<svg" in (tmp_path / "beats.html").read_text()


@pytest.mark.long
def test_the_documents_page_leads_to_screened_files(tmp_path):
    write_documents(tmp_path / "letters", 10)
    write_documents(tmp_path / "inbox", 1, seed=1)
    reader = Reader("documents.md", tmp_path)
    reader.types("simulate", BRIEFLY)
    assert "con0" in reader.types("screen")
    reader.types("predict")
    assert pl.read_csv(tmp_path / "classes.csv").columns == ["id", "public", "private", "confidential"]
