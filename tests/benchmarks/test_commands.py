"""Commands load only what they need, and the benchmark leaves none out. No test depends on a timing."""

import os
import re

import pytest
import typer

from benchmarks.command_timer import Timer
from tests.benchmarks.test_quick_forms import benchmark
from tests.support import wardfed
from wardfed.errors import RunFailed
from wardfed_coordinator.cli import app

HEAVY = {"torch", "polars", "scipy", "dp_accounting", "sklearn", "flwr"}


def names_of(command, prefix=""):
    for name, one in command.commands.items():
        yield from names_of(one, f"{name} ") if hasattr(one, "commands") else [prefix + name]


@pytest.mark.parametrize("line", ["--help", "study list", "run list", "site status", "site budget", "site studies"])
def test_a_light_command_imports_nothing_heavy(line, tmp_path):
    result = wardfed(*line.split(), cwd=tmp_path, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = set(re.findall(r"(?m)^import time:.*\| +(\w+)", result.stderr))
    assert "typer" in imported
    assert not imported & HEAVY


def test_a_command_that_fails_is_not_timed(tmp_path):
    timer = Timer({}, repeats=1)
    with pytest.raises(RunFailed, match="status 2"):
        timer.once(tmp_path, "study new no-such-template")
    assert not timer.costs


@pytest.mark.long
@pytest.mark.timeout(900)
def test_every_command_that_ends_by_itself_is_timed():
    result = benchmark("commands", "--quick")
    (on_records,) = result["seconds_on_records"].values()
    untimed = set(names_of(typer.main.get_command(app))) - {*result["seconds"], *on_records}
    assert untimed == {"serve", "server run", "site run", "screen", "demo"}
