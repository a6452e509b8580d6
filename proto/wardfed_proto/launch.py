"""The command line of a service, which is its folder."""

import argparse
import logging
from collections.abc import Callable
from pathlib import Path

from wardfed.exits import clean_exit


def run_service(serve: Callable[[Path], None], folder: Path) -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    with clean_exit():
        serve(folder)


def service_main(serve: Callable[[Path], None], program: str) -> None:
    parser = argparse.ArgumentParser(prog=f"python -m {program}")
    parser.add_argument("folder", type=Path, help="holds the service's settings, key and certificates")
    run_service(serve, parser.parse_args().folder)
