"""How `site status` learns whether the service is running, and whether it has a link."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from wardfed.errors import UserError
from wardfed.files import locked, replace_file
from wardfed.settings import Settings

_FILE = "service.json"


class Presence(Settings):
    """What a running site says of itself: whether it has a link, why not, and where its metrics are."""

    connected: bool = False
    reason: str = "starting"
    metrics: str = ""


@contextmanager
def only_service(folder: Path) -> Iterator[Callable[[Presence], None]]:
    """Locks the folder against a second service, and gives the function with which to announce its presence."""

    def announce(presence: Presence) -> None:
        with suppress(UserError):  # A full disk must not end the service.
            replace_file(folder / _FILE, presence.model_dump_json().encode())

    with ExitStack() as held:
        for _ in range(10):  # `presence_at` takes the lock for an instant.
            with suppress(BlockingIOError):
                held.enter_context(locked(folder, wait=False))
                break
            time.sleep(0.05)
        else:
            raise UserError(f"A site service is running in {folder} already.")
        (folder / _FILE).unlink(missing_ok=True)
        yield announce


def presence_at(folder: Path) -> Presence | None:
    """Returns what the service in this folder last announced, or None if none is running."""
    with suppress(BlockingIOError), locked(folder, wait=False):
        return None
    with suppress(FileNotFoundError):
        return Presence.model_validate_json((folder / _FILE).read_bytes())
    return Presence()
