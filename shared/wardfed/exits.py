"""How every wardfed program ends: one message and a status, never a traceback for a foreseen failure."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from wardfed.errors import RunFailed, UserError
from wardfed.readable import keep_output_readable


@contextmanager
def clean_exit() -> Iterator[None]:
    """Ends the program with status 2 for a mistake, 1 for a failed run, or 128 + N on signal N, after clean-up."""
    keep_output_readable()
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    try:
        yield
    except (UserError, RunFailed) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UserError) else 1)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
