"""A service's log: one JSON object a line, or plain text for a terminal."""

import json
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime

from wardfed.errors import UserError

_subject: ContextVar[dict[str, str | int]] = ContextVar("subject")


def start_logging() -> None:
    """Sends the log to stderr, as text on a terminal and as JSON otherwise, unless WARDFED_LOG_FORMAT chooses."""
    formatters = {"json": _JsonLines(), "text": logging.Formatter("%(asctime)s %(levelname)s %(message)s")}
    wanted = os.environ.get("WARDFED_LOG_FORMAT", "").strip().lower() or ("text" if sys.stderr.isatty() else "json")
    if wanted not in formatters:
        raise UserError(f"WARDFED_LOG_FORMAT is json or text, not {wanted!r}.")
    handler = logging.StreamHandler()
    handler.setFormatter(formatters[wanted])
    logging.basicConfig(level=logging.INFO, handlers=[handler], force=True)  # Opacus sets up logging of its own.
    logging.captureWarnings(True)


@contextmanager
def about(**fields: str | int) -> Iterator[None]:
    """What this thread logs inside the block carries these fields, and any that `note` adds."""
    token = _subject.set(fields)
    try:
        yield
    finally:
        _subject.reset(token)


def note(**fields: str | int) -> None:
    """Adds fields to the enclosing `about` block. Outside one, it does nothing."""
    _subject.get({}).update(fields)


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {"time": time, "level": record.levelname.lower(), "message": super().format(record)}
        return json.dumps(line | _subject.get({}))  # As ASCII, it is valid whatever the locale.
