"""Installs packages of networks into a folder, laid out as pip leaves them."""

import re
import shutil
import tomllib

from tests.support import ROOT

EXAMPLE = ROOT / "examples/gru-backbone"


def install(folder, source, entry_points):
    shutil.copy(source, folder)
    (about := folder / f"{source.stem}-1.0.dist-info").mkdir()
    (about / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {source.stem}\nVersion: 1.0\n")
    lines = (f"{name} = {target}\n" for name, target in entry_points.items())
    (about / "entry_points.txt").write_text("[wardfed.backbones]\n" + "".join(lines))


def install_all(folder):
    """The example GRU, and each class in `networks.py` under its own name."""
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    install(folder, EXAMPLE / "gru_backbone.py", project["entry-points"]["wardfed.backbones"])
    source = ROOT / "tests/extending/networks.py"
    install(folder, source, {name: f"networks:{name}" for name in re.findall(r"class (\w+)", source.read_text())})
