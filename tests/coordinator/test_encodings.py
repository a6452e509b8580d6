"""Every program on an output that is not UTF-8, and its files under such a locale."""

import json
import os
import re
import subprocess
import sys

import pytest

from tests.support import ROOT, WARDFED

ASCII_LOCALE = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
EVERY_HELP = """
import sys, typer
from contextlib import suppress
from wardfed_coordinator import cli
def paths(command, path):
    yield path
    for name, inner in getattr(command, "commands", {}).items():
        yield from paths(inner, [*path, name])
for path in list(paths(typer.main.get_command(cli.app), [])):
    sys.argv = ["wardfed", *path, "--help"]
    with suppress(SystemExit):
        cli.main()
"""
SERVICE = """
import logging
from wardfed_proto.launch import run_service
run_service(lambda _: logging.info(%a), None)
"""
BENCHMARK = """
import runpy, sys, types
sys.modules["benchmarks.audit"] = types.SimpleNamespace(run=lambda _: print(%a) or {"name": %a})
sys.argv = ["benchmarks", "audit"]
runpy.run_module("benchmarks", run_name="__main__")
"""
MODEL = """
from types import SimpleNamespace as Some
from wardfed.study_files.loading import load_study
from wardfed_coordinator.api import Model
print(Model(Some(study=load_study("diabetes"), model=Some(privacy=Some(epsilon=1.6), threshold=None))))
"""
RANGES = "normal = [1, 2]\nplausible = [0, 9]\n"
WORDS = "ε ≤ 2 at 5 °C for Zoë 王"
SPELT = {"ascii": r"epsilon <= 2 at 5 deg C for Zo\xeb \u738b", "latin-1": r"epsilon <= 2 at 5 °C for Zoë \u738b"}

narrow = pytest.mark.parametrize("encoding", ["ascii", "latin-1"])


def printed(*command, encoding, **environment):
    """Both outputs. Decoding them fails on any byte that the encoding lacks."""
    environment = os.environ | {"PYTHONIOENCODING": encoding} | environment
    result = subprocess.run(command, capture_output=True, encoding=encoding, env=environment, cwd=ROOT, check=False)
    assert "Traceback" not in result.stderr
    return result.stdout + result.stderr


@narrow
def test_every_commands_help_spells_out_epsilon(encoding):
    text = printed(sys.executable, "-c", EVERY_HELP, encoding=encoding)
    assert text.count("Usage: wardfed") > 30
    assert "epsilon" in text
    assert "ε".encode().decode("latin-1") not in text


def test_a_plan_is_readable_in_latin_1():
    text = printed(WARDFED, "study", "plan", "diabetes", "--sites", "3", encoding="latin-1")
    assert re.search(r"epsilon = [\d.]+ and delta = ", text)


@pytest.mark.parametrize("encoding", [*SPELT, "utf-8"])
def test_a_services_log_is_readable_as_text_and_exact_as_json(encoding):
    command = sys.executable, "-c", SERVICE % WORDS
    assert SPELT.get(encoding, WORDS) in printed(*command, encoding=encoding, WARDFED_LOG_FORMAT="text")
    assert json.loads(printed(*command, encoding=encoding, WARDFED_LOG_FORMAT="json"))["message"] == WORDS


@narrow
def test_a_benchmark_is_readable_and_its_last_line_exact(encoding):
    words, result = printed(sys.executable, "-c", BENCHMARK % (WORDS, WORDS), encoding=encoding).splitlines()
    assert (words, json.loads(result)["name"]) == (SPELT[encoding], WORDS)


def test_the_apis_model_can_be_printed_anywhere():
    assert "epsilon = 1.6" in printed(sys.executable, "-c", MODEL, encoding="ascii")


def test_files_are_utf_8_under_an_ascii_locale(tmp_path):
    study, table = tmp_path / "study.toml", tmp_path / "table.csv"
    strict = {"encoding": "ascii", "PYTHONWARNDEFAULTENCODING": "1", **ASCII_LOCALE}
    text = printed(WARDFED, "study", "new", "diabetes", "--out", study, **strict)
    study.write_text(study.read_text("utf-8") + '[variables.static.groesse]\nunit = "µm"\n' + RANGES, "utf-8")
    table.write_text("patient_id,age,größe,diabetes\n1,50,3,0\n", "utf-8")
    text += printed(WARDFED, "site", "check", study, "--data", table, "--json", **strict)
    assert json.loads(next(line for line in text.splitlines() if line.startswith("{")))["unused_codes"] == {"größe": 1}
    assert "EncodingWarning" not in text
