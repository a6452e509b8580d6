"""Flower's `Grid`, over streams that stay open instead of polling."""

import itertools
import time
from collections.abc import Iterable, Iterator, Mapping
from queue import Empty, SimpleQueue

from wardfed_proto import flower
from wardfed_proto.flower import Grid, Message, RecordDict, Run
from wardfed_proto.framing import Parcel
from wardfed_server import metrics
from wardfed_server.links import Link

# Ids never repeat, so a late answer from an earlier run cannot pass for a new one.
_parcel_ids = itertools.count(1)


class StreamGrid(Grid):
    """Serves one run, from one thread."""

    def __init__(self, run: str, links: Mapping[str, Link]) -> None:
        self.bytes_up = self.bytes_down = 0
        self._links = {flower.numeric_id(name): link for name, link in links.items()}
        self._unanswered: dict[int, Message] = {}
        self._answers: SimpleQueue[Parcel] = SimpleQueue()
        self._arrived: dict[int, Parcel] = {}
        self.set_run(Run.create_empty(flower.numeric_id(run)))

    def set_run(self, run: Run) -> None:
        self._run = run
        flower.enter_run(run)

    @property
    def run(self) -> Run:
        return self._run

    def create_message(
        self, content: RecordDict, message_type: str, dst_node_id: int, group_id: str, ttl: float | None = None
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def get_node_ids(self) -> Iterable[int]:
        return [node for node, link in self._links.items() if not link.ending]

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        ids = []
        for message in messages:
            parcel = flower.to_parcel(message, next(_parcel_ids))
            self._unanswered[parcel.id] = message
            self._links[message.metadata.dst_node_id].call(parcel, self._answers)
            self.bytes_down += len(parcel.body)
            metrics.BYTES.labels("down").inc(len(parcel.body))
            ids.append(str(parcel.id))
        return ids

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        return list(self._replies(message_ids, time.monotonic()))

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> Iterable[Message]:
        """Sends at once, and yields replies as they come, so that uploads are added without being kept."""
        return self._replies(self.push_messages(messages), None if timeout is None else time.monotonic() + timeout)

    def _replies(self, message_ids: Iterable[str], deadline: float | None) -> Iterator[Message]:
        wanted = set(map(int, message_ids))
        while wanted:
            for parcel_id in wanted & self._arrived.keys():
                wanted.remove(parcel_id)
                parcel = self._arrived.pop(parcel_id)
                yield flower.reply_to(self._unanswered.pop(parcel_id), parcel.refusal or parcel.body)
            if wanted and not self._await_answer(deadline):
                return

    def _await_answer(self, deadline: float | None) -> bool:
        try:
            parcel = self._answers.get(timeout=None if deadline is None else max(0, deadline - time.monotonic()))
        except Empty:
            return False
        self._arrived[parcel.id] = parcel
        self.bytes_up += len(parcel.body)
        metrics.BYTES.labels("up").inc(len(parcel.body))
        return True
