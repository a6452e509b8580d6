"""A simulated service's log. It is deleted with the simulation, so a failure's message must quote it."""

import json
import os
import re
import sys
from contextlib import suppress
from pathlib import Path

from wardfed.errors import Code

_NAME = "service.log"


def keep_log_in(folder: Path) -> None:
    """Sends this process's standard error to the log in `folder`. A service calls it as it starts."""
    with (folder / _NAME).open("ab") as log:
        os.dup2(log.fileno(), sys.stderr.fileno())


def cause_of_refusal(folder: Path) -> str | None:
    """Returns the cause of the site's first refusal that its code does not explain, or None.

    Of an exception, a site logs only the kind and the place.
    """
    refusals = (message for _, message in _entries(folder) if message.startswith("Refused "))
    causes = (message.partition(": ")[2] for message in refusals)
    return next((_brief(cause) for cause in causes if all(cause != code.explained for code in Code)), None)


def cause_of_end(folder: Path) -> str:
    """Returns the message that the service ended with, or else its last error, or else ""."""
    entries = _entries(folder)
    if error := closing_error("\n".join(line for level, line in entries if level is None)):
        return error
    return _brief(entries[-1][1]) if entries and entries[-1][0] in (None, "error") else ""


def closing_error(printed: str) -> str | None:
    """Returns what follows "Error: " in a program's output, which may take several lines, or None."""
    found = re.search(r"(?ms)^Error: (.*)", printed)
    return found[1] if found else None


def _entries(folder: Path) -> list[tuple[str | None, str]]:
    """Returns each line's level and message. A line that was printed, and not logged, has no level."""
    lines = []
    with suppress(FileNotFoundError):  # The service was killed before it began.
        lines = (folder / _NAME).read_bytes().splitlines()
    return [_entry(line.decode(errors="replace")) for line in lines]


def _entry(line: str) -> tuple[str | None, str]:
    try:
        entry = json.loads(line)
        return entry["level"], entry["message"]
    except (ValueError, TypeError, KeyError):
        return None, line


def _brief(message: str) -> str:
    """Shortens a traceback to its innermost place and what follows it."""
    first, *frames = message.split('\n  File "')
    if not frames:
        return message
    place, *rest = (line.strip() for line in frames[-1].splitlines() if line.strip(" ^~"))
    return "\n  ".join([first.splitlines()[0], f'File "{place}', *rest])
