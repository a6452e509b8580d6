"""Writes one release's fixtures. README.md, beside this package, says how to run it."""

import sys
from pathlib import Path

import wardfed
from tests.released.writer import consortium, docs, models, studies

checkout, out = Path(wardfed.__file__).parents[2], Path(sys.argv[1]).resolve()
if Path(__file__).is_relative_to(checkout):
    sys.exit("wardfed was imported from this working tree. Put the release's checkout first on PYTHONPATH.")
out.mkdir()
docs.write(out / "docs", checkout)
studies.write(out / "studies")
models.write(out / "models")
consortium.write(out / "consortium")
