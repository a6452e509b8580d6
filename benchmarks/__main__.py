"""Runs one benchmark. Its last line of output is JSON, with a `ratio` that is above 1 where wardfed wins."""

import argparse
import importlib
import json
from pathlib import Path

from wardfed.exits import clean_exit

NAMES = (
    *("accuracy", "blend", "chronic", "documents", "ecg", "evaluation", "pptfl", "reports", "survival", "templates"),
    *(
        "untuned",
        "associations",
        "validation",
        "audit",
        "commands",
        "dp-step",
        "ingest",
        "round",
        "scale",
        "secure-sum",
        "serve",
        "study",
    ),
    "description",
)

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("name", choices=NAMES)
parser.add_argument("--quick", action="store_true", help="a smaller case, in under a minute")
parser.add_argument(
    "--data",
    type=Path,
    default=Path(__file__).resolve().parents[2] / "shared/data",
    help="the folder of public record sets",
)
parser.add_argument(
    "--set", action="append", default=[], metavar="KEY=VALUE", help="a study key, for a benchmark that trains"
)
options = parser.parse_args()

with clean_exit():
    benchmark = importlib.import_module(f"benchmarks.{options.name.replace('-', '_')}")
    print(json.dumps({"benchmark": options.name, **benchmark.run(options)}))
