"""Flower's `Grid`, over streams that stay open instead of polling."""

import itertools
import math
import time
from collections.abc import Callable, Iterable, Iterator
from queue import Empty

from wardfed.errors import Code
from wardfed_proto import flower
from wardfed_proto.flower import Grid, Message, RecordDict, Run
from wardfed_proto.framing import Parcel
from wardfed_server import metrics
from wardfed_server.transport.inbox import Inbox
from wardfed_server.transport.links import SiteLinks

# Ids never repeat, so a late answer cannot pass for a new one.
_parcel_ids = itertools.count(1)
_CHECK_SECONDS = 0.25


class StreamGrid(Grid):
    """Serves one run, from one thread. `check` is called during long waits, and may raise to end them."""

    def __init__(
        self, run: str, members: Iterable[str], links: SiteLinks, check: Callable[[], None] = lambda: None
    ) -> None:
        self.bytes_up = self.bytes_down = 0
        self._names = {flower.numeric_id(name): name for name in members}
        self._links = links
        self._check = check
        self._unanswered: dict[int, Message] = {}
        self._answers = Inbox(self._unanswered)
        self._arrived: dict[int, list[Parcel]] = {}
        self.set_run(Run.create_empty(flower.numeric_id(run)))

    def set_run(self, run: Run) -> None:
        """Sets the Flower run that new messages belong to."""
        self._run = run
        flower.enter_run(run)

    @property
    def run(self) -> Run:
        """The Flower run that this grid serves."""
        return self._run

    def create_message(
        self, content: RecordDict, message_type: str, dst_node_id: int, group_id: str, ttl: float | None = None
    ) -> Message:
        """Returns a new message. Flower's interface requires this method."""
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def get_node_ids(self) -> Iterable[int]:
        """Returns the node ids of the run's sites that have a link."""
        connected = set(self._links.connected())
        return [node for node, name in self._names.items() if name in connected]

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        """Sends each message without waiting, and returns the ids by which to pull the replies."""
        ids = []
        for message in messages:
            parcel = flower.to_parcel(message, next(_parcel_ids))
            self._unanswered[parcel.id] = message
            self._links.call(self._names[message.metadata.dst_node_id], parcel, self._answers)
            ids.append(str(parcel.id))
        return ids

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        """Returns the replies to these messages that have come, without waiting."""
        return list(self._replies(set(map(int, message_ids)), time.monotonic()))

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> Iterable[Message]:
        """Sends at once, and yields replies as they come, an upload in parts, so that none is kept."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        return self._replies_until(set(map(int, self.push_messages(messages))), deadline)

    def _replies_until(self, wanted: set[int], deadline: float) -> Iterator[Message]:
        try:
            yield from self._replies(wanted, deadline)
        finally:
            for parcel_id in wanted:
                del self._unanswered[parcel_id]

    def _replies(self, wanted: set[int], deadline: float) -> Iterator[Message]:
        """Takes each id that is answered out of `wanted`."""
        while wanted:
            for parcel_id in wanted & self._arrived.keys():
                request = self._unanswered[parcel_id]
                for parcel in self._arrived.pop(parcel_id):
                    reply = flower.reply_to(request, parcel.refusal or parcel.body, parcel.continues)
                    if not parcel.continues:
                        wanted.remove(parcel_id)
                        del self._unanswered[parcel_id]
                    yield reply
                    if not parcel.continues:
                        break  # A part can be overtaken by the news that its site is lost.
            if wanted and not self._await_answer(deadline):
                return

    def _await_answer(self, deadline: float) -> bool:
        while True:
            left = max(0.0, deadline - time.monotonic())
            try:
                parcel = self._answers.get(min(left, _CHECK_SECONDS))
            except Empty:
                if not left:
                    return False
                self._check()
            else:
                if request := self._unanswered.get(parcel.id):
                    self._arrived.setdefault(parcel.id, []).append(parcel)
                    self._count(request, parcel)
                return True

    def _count(self, request: Message, answer: Parcel) -> None:
        """Counts the traffic of a call that was answered. One to an absent site never left."""
        if answer.refusal not in (Code.SITE_LOST, Code.REVOKED):
            down = 0 if answer.continues else len(flower.body_of(request))
            self.bytes_down += down
            self.bytes_up += len(answer.body)
            metrics.BYTES.labels("down").inc(down)
            metrics.BYTES.labels("up").inc(len(answer.body))
