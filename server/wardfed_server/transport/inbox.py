"""Where answers wait for the thread that asked. Uploads wait in the network instead, so that they cannot pile up."""

import threading
from collections.abc import Container
from queue import SimpleQueue

from wardfed_proto.framing import Parcel

_MOST_PARTS = 16
_CHECK_SECONDS = 0.25


class Inbox:
    """A queue of answers, with room for only a few parts of uploads."""

    def __init__(self, wanted: Container[int]) -> None:
        """`wanted` has the ids of the calls that are still open."""
        self._wanted = wanted
        self._parcels: SimpleQueue[Parcel] = SimpleQueue()
        self._room = threading.Semaphore(_MOST_PARTS)

    def put(self, parcel: Parcel) -> None:
        """Queues an answer, or a part of one.

        A part waits for room, and its stream is not read meanwhile. It is dropped once its call is given up.
        """
        if not parcel.continues or self._found_room(parcel.id):
            self._parcels.put(parcel)

    def get(self, timeout: float) -> Parcel:
        """Returns the next parcel, and raises queue.Empty if none comes within `timeout` seconds."""
        parcel = self._parcels.get(timeout=timeout)
        if parcel.continues:
            self._room.release()
        return parcel

    def _found_room(self, parcel_id: int) -> bool:
        while parcel_id in self._wanted:
            if self._room.acquire(timeout=_CHECK_SECONDS):
                return True
        return False
