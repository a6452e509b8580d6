"""The project as it is installed elsewhere. These tests need a package index."""

import re
import shlex
import subprocess
import sys

import pytest

from tests.services import Services
from tests.support import ROOT, study_for

pytestmark = pytest.mark.long


def environment(folder):
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    return folder / "bin"


def pip(binaries, *arguments, cwd=ROOT):
    subprocess.run([binaries / "pip", "--quiet", *arguments], cwd=cwd, check=True)


def test_the_demo_runs_from_a_wheel_and_from_a_git_url(tmp_path):
    binaries = environment(tmp_path / "venv")
    pip(binaries, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT)
    for source in (next(tmp_path.glob("*.whl")), f"git+{ROOT.as_uri()}"):
        pip(binaries, "install", source, cwd=tmp_path)
        output = subprocess.check_output([binaries / "wardfed", "demo"], cwd=tmp_path, text=True)
        assert "all together" in output
        pip(binaries, "uninstall", "--yes", "wardfed")


def test_the_aggregator_images_steps_give_a_working_aggregator_without_torch(tmp_path, events):
    binaries = environment(tmp_path / "venv")
    stage = re.search(r"AS aggregator\n(.*?)\nFROM", (ROOT / "Dockerfile").read_text(), re.DOTALL)[1]
    for step in re.findall(r"^RUN pip (.*)", stage, re.MULTILINE):
        pip(binaries, *shlex.split(step.replace("aggregator-requirements", "deploy/aggregator-requirements")))
    assert not list((tmp_path / "venv").rglob("torch"))
    with Services(tmp_path / "state", study_for(2, "training.rounds=2"), events) as services:
        command = [binaries / "wardfed", "server", "run", "--dir", services.folder("aggregator")]
        services.processes["aggregator"] = subprocess.Popen(command, cwd=tmp_path)
        services.start_the_rest()
        assert services.run().bytes_up > 0
