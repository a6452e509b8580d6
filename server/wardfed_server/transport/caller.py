"""Typed calls to a run's sites, over any Flower `Grid`."""

from collections.abc import Callable, Collection, Iterable, Mapping

from wardfed.errors import Code, Refusal
from wardfed_proto import flower
from wardfed_proto.calls import Call, Reply, Request, parse
from wardfed_proto.flower import Grid, Message
from wardfed_server import metrics


class SitesFailed(Exception):
    """These sites refused a call or missed its deadline. The others answered."""

    def __init__(self, codes: Mapping[str, Code]) -> None:
        super().__init__(explain(codes))
        self.codes = codes
        for code in codes.values():
            metrics.REFUSALS.labels(code.name.lower()).inc()


def explain(codes: Mapping[str, Code]) -> str:
    """Returns the refusals in words, with the sites that share a code named together."""
    names = {code: sorted(name for name in codes if codes[name] == code) for code in sorted(set(codes.values()))}
    return "; ".join(f"{', '.join(names[code])}: {code.explained}" for code in names)


class Caller:
    """Calls a run's sites by name. It raises SitesFailed for any that refuse or take over `deadline` seconds."""

    def __init__(self, grid: Grid, members: Iterable[str], deadline: float) -> None:
        self.grid = grid
        self.deadline = deadline
        self._names = {flower.numeric_id(name): name for name in members}

    def connected(self) -> set[str]:
        """Returns the names of the run's sites that have a link."""
        return {self._names[node] for node in self.grid.get_node_ids() if node in self._names}

    def ask(self, call: Call[Request, Reply], requests: Mapping[str, Request]) -> dict[str, Reply]:
        """Sends each named site its request, and returns all the replies by name."""
        messages = [message for name in requests for message in self.messages(call, [name], requests[name])]
        answers: dict[str, Reply] = {}
        self.take(call, self.grid.send_and_receive(messages, timeout=self.deadline), requests, answers.__setitem__)
        return answers

    def ask_one(self, call: Call[Request, Reply], name: str, request: Request) -> Reply:
        """Sends one site a request, and returns its reply."""
        return self.ask(call, {name: request})[name]

    def messages(self, call: Call[Request, Reply], names: Iterable[str], request: Request | bytes) -> list[Message]:
        """Returns one Flower message for each site. They share one copy of the body."""
        body = request if isinstance(request, bytes) else request.SerializeToString()
        return [Message(flower.content_of(body), flower.numeric_id(name), call.message_type) for name in names]

    def take(
        self,
        call: Call[Request, Reply],
        replies: Iterable[Message],
        asked: Collection[str],
        use: Callable[[str, Reply], None],
    ) -> None:
        """Hands each answer or part to `use`, which may refuse it. Failures raise last, so that none is in flight."""
        failures = dict.fromkeys(asked, Code.TOO_SLOW)
        for reply in replies:
            name = self._names[reply.metadata.src_node_id]
            if failures[name] != Code.TOO_SLOW:  # An earlier part was refused.
                continue
            try:
                use(name, parse(call.reply, flower.body_of(reply)))
                if not flower.continues(reply):
                    del failures[name]
            except Refusal as refusal:
                failures[name] = refusal.code
        if failures:
            raise SitesFailed(failures)
