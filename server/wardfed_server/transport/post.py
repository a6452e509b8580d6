"""Stock Flower's `Grid` as a post: a thread sends a node some bytes, and waits for what comes back."""

import time

from wardfed_proto import flower
from wardfed_proto.endpoints import remote_text
from wardfed_proto.flower import Grid, Message

_LEAST_PAUSE_SECONDS, _POLLS_PER_SECOND = 0.2, 50


class Undelivered(Exception):
    """No usable answer came from the node. The text says why."""


class Post:
    """Exchanges bytes with SuperNodes, from any number of threads.

    Each thread fetches its own reply, since Flower waits minutes for one whose sender died, and raises on a bad one.
    `send_and_receive` would do that too, but looks only every 3 seconds.
    """

    def __init__(self, grid: Grid, deadline: float) -> None:
        self.nodes: set[int] = set()
        self._grid = grid
        self._deadline = deadline

    def count_nodes(self) -> None:
        """Brings `nodes` up to date with the SuperNodes that Flower lists."""
        self.nodes = set(self._grid.get_node_ids())

    def exchange(self, node: int, body: bytes) -> bytes:
        """Sends `body` to a node and returns its reply, or raises Undelivered."""
        try:
            reply = self._reply(Message(flower.content_of(body), node, "query", ttl=self._deadline))
            if not reply.has_error():
                return flower.body_of(reply)
        except Undelivered:
            raise
        except Exception as error:  # Whatever a node sends must cost only its own link.
            raise Undelivered(f"the exchange ended in a {type(error).__name__}") from None
        raise Undelivered(remote_text(reply.error.reason))

    def _reply(self, message: Message) -> Message:
        due, ids = time.monotonic() + self._deadline, list(filter(None, self._grid.push_messages([message])))
        while ids and message.metadata.dst_node_id in self.nodes and time.monotonic() < due:
            time.sleep(max(_LEAST_PAUSE_SECONDS, len(self.nodes) / _POLLS_PER_SECOND))
            for reply in self._grid.pull_messages(ids):
                return reply
        raise Undelivered("it is offline, or did not answer within the deadline")
