"""How a service's process begins and ends."""

import logging
import os
import signal
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from wardfed.exits import clean_exit
from wardfed_proto.logs import start_logging


def run_service(serve: Callable[[Path], None], folder: Path) -> NoReturn:
    """Runs `serve` on its folder with logging set up, and then ends the process. SIGTERM gives the status 0."""
    status = 1
    try:
        with clean_exit():
            start_logging()
            serve(folder)
    except SystemExit as ending:
        if (status := int(ending.code or 0)) == 128 + signal.SIGTERM:  # A supervisor takes all but 0 for a failure.
            logging.info("Stopped")
            status = 0
    except Exception:
        logging.exception("The service has failed")
    finally:
        # All state is on disk at all times. A usual exit would wait for the threads that serve open streams.
        os._exit(status)
