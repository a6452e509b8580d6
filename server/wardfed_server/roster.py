"""Typed calls to a run's sites, over any Flower `Grid`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from wardfed.errors import Code, Refusal, RunFailed
from wardfed_proto import flower
from wardfed_proto.calls import Call, Reply, Request, parse
from wardfed_proto.flower import Grid, Message
from wardfed_server import metrics


class SiteRefused(RunFailed):
    def __init__(self, site: str, code: Code) -> None:
        super().__init__(f"{site} stopped the run: {code.meaning} ({code.name}).")
        metrics.REFUSALS.labels(code.name.lower()).inc()
        self.code = code


class Roster:
    def __init__(self, grid: Grid, names: Sequence[str], deadline: float) -> None:
        self.grid = grid
        self.names = sorted(names)
        self.deadline = deadline
        self._names_by_node = {flower.numeric_id(name): name for name in names}

    def ask(self, call: Call[Request, Reply], requests: Mapping[str, Request]) -> dict[str, Reply]:
        bodies = {name: request.SerializeToString() for name, request in requests.items()}
        replies = self.grid.send_and_receive(self._messages(call, bodies), timeout=self.deadline)
        return dict(self.answers(call, replies, list(requests)))

    def ask_all(self, call: Call[Request, Reply], request: Request) -> dict[str, Reply]:
        return self.ask(call, dict.fromkeys(self.names, request))

    def broadcast(self, call: Call[Request, Reply], request: Request) -> list[Message]:
        """One message for each site. They share one copy of the body."""
        return self._messages(call, dict.fromkeys(self.names, request.SerializeToString()))

    def answers(
        self, call: Call[Request, Reply], replies: Iterable[Message], asked: Sequence[str]
    ) -> Iterator[tuple[str, Reply]]:
        """Each site's answer as it arrives. A refusal, or silence past the deadline, raises."""
        silent = set(asked)
        for reply in replies:
            name = self._names_by_node[reply.metadata.src_node_id]
            silent.remove(name)
            try:
                if len(body := flower.body_of(reply)) > call.most_reply_bytes:
                    raise Refusal(Code.MALFORMED_MESSAGE)
                answer = parse(call.reply, body)
            except Refusal as refusal:
                raise SiteRefused(name, refusal.code) from None
            yield name, answer
        if silent:
            raise RunFailed(f"No answer from {', '.join(sorted(silent))} within {self.deadline:g} seconds.")

    def _messages(self, call: Call[Request, Reply], bodies: Mapping[str, bytes]) -> list[Message]:
        return [
            Message(flower.content_of(body), flower.numeric_id(name), call.message_type)
            for name, body in bodies.items()
        ]
