"""What both services do first."""

import logging
from collections.abc import Callable
from pathlib import Path

from wardfed.exits import clean_exit


def run_service(serve: Callable[[Path], None], folder: Path) -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    with clean_exit():
        serve(folder)
