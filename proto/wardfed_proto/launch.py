"""How a service's process begins and ends."""

import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from wardfed.exits import clean_exit


def run_service(serve: Callable[[Path], None], folder: Path) -> NoReturn:
    # Opacus sets up logging of its own when it is imported.
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s", force=True)
    status = 1
    try:
        with clean_exit():
            serve(folder)
    except SystemExit as ending:
        status = int(ending.code or 0)
    except Exception:
        logging.exception("The service has failed")
    finally:
        # All state is on disk at all times. A usual exit would wait for the threads that serve open streams.
        os._exit(status)
