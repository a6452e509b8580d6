"""A round with no training, encryption, adding or disk: ask each site for an upload, then send each the total.

Ours has all the rest: Flower's `Strategy` loop, messages and `ClientApp`, the `Grid`, the gate, framing, protobuf and
metrics. Bare grpcio sends the same bodies as raw bytes over one stream a site, with the same certificates and gRPC's
default settings. Each site is a process that serves both sides, which take turns. All bodies are checked on arrival.
"""

import multiprocessing
import random
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import grpc
import numpy as np

from benchmarks.founding import AGGREGATOR, found
from benchmarks.spreads import Spread
from wardfed.identity.certificates import Identity, Role
from wardfed.securesum.ckks import SUM_BLOCK_BYTES, UPLOAD_BLOCK_BYTES
from wardfed_client.transport.answering import answering_with
from wardfed_client.transport.connection import answer_calls
from wardfed_coordinator.authority.registry import Registry
from wardfed_proto import calls, flower
from wardfed_proto.endpoints import dial, listen
from wardfed_proto.flower import ArrayRecord, ClientApp, Context, Message, Strategy
from wardfed_proto.v1 import protocol_pb2 as wire
from wardfed_proto.v1.transport_pb2_grpc import add_SitesServicer_to_server
from wardfed_server.config import AggregatorConfig
from wardfed_server.transport.access import Gate
from wardfed_server.transport.caller import Caller
from wardfed_server.transport.grid import StreamGrid
from wardfed_server.transport.links import SiteLinks
from wardfed_server.transport.membership import Membership

_RUN = "empty"
_PATIENCE_SECONDS = 120
_OPENED = wire.Opened(blinded_state=bytes(32)).SerializeToString()


@dataclass(frozen=True)
class Bodies:
    attempt: bytes  # Its number tells the payloads apart.
    upload: bytes
    total: bytes


@cache
def _bodies(blocks: int) -> Bodies:
    draw = random.Random(blocks).randbytes
    return Bodies(
        wire.Attempt(run=_RUN, number=blocks + 1).SerializeToString(),
        wire.Upload(blocks=[draw(UPLOAD_BLOCK_BYTES) for _ in range(blocks)]).SerializeToString(),
        wire.Total(run=_RUN, blocks=[draw(SUM_BLOCK_BYTES) for _ in range(blocks)]).SerializeToString(),
    )


def compare(sites: int, payloads: Sequence[int], turns: int, rounds: int) -> list[dict[str, Any]]:
    """`payloads` are in blocks."""
    names = [f"site-{number}" for number in range(sites)]
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as held:
        registry, folder = found(Path(scratch)), Path(scratch) / AGGREGATOR
        identity = Identity.load(folder, Role.AGGREGATOR)
        ours, bare = OverGrid(folder, identity, registry.config().aggregator, names), BareGrpc(identity, sites)
        held.callback(bare.close)
        held.callback(ours.server.stop, None)
        processes = multiprocessing.get_context("forkserver")
        processes.set_forkserver_preload([__name__])
        pids = [0]
        for name in names:
            site = processes.Process(target=_serve_both, args=(registry.path, name, bare.address, payloads))
            site.start()
            held.callback(site.kill)
            pids.append(site.pid or 0)
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while min(len(ours.links.connected()), len(bare.outboxes)) < sites:
            if time.monotonic() > deadline:
                raise TimeoutError("The sites did not connect.")
            time.sleep(0.05)
        return [_case([ours.run, bare.run], pids, blocks, turns, rounds) for blocks in payloads]


def _case(
    sides: Sequence[Callable[[Bodies, int], None]], pids: list[int], blocks: int, turns: int, rounds: int
) -> dict[str, Any]:
    bodies = _bodies(blocks)

    def clocks() -> tuple[float, float]:
        # Linux's id for the CPU clock of a process, as clock_getcpuclockid gives it.
        return time.perf_counter(), sum(time.clock_gettime(~pid << 3 | 2) for pid in pids)

    def timed(side: Callable[[Bodies, int], None]) -> Any:
        before = clocks()
        side(bodies, rounds)
        return np.subtract(clocks(), before) * 1e3 / rounds

    _warm_up, *timings = ([timed(side) for side in sides] for _ in range(turns + 1))
    (wall, cpu), (bare_wall, bare_cpu) = np.transpose(timings, (1, 2, 0))
    return {
        "blocks": blocks,
        "bytes_up": len(bodies.upload) + len(_OPENED),
        "bytes_down": len(bodies.attempt) + len(bodies.total),
        "wardfed_ms": Spread.of(wall),
        "grpcio_ms": Spread.of(bare_wall),
        "slowdown": Spread.of(wall / bare_wall),
        "cpu_slowdown": Spread.of(cpu / bare_cpu),
    }


class OverGrid(Strategy):
    def __init__(self, folder: Path, identity: Identity, address: str, names: list[str]) -> None:
        membership = Membership(folder, identity.authority)
        self.links = SiteLinks(membership, attend=lambda link: None)
        self.server = listen(address, identity, len(names), Gate(membership), AggregatorConfig().window_kib)
        add_SitesServicer_to_server(self.links, self.server)
        self.server.start()
        self._names = names
        self._caller = Caller(StreamGrid(_RUN, names, self.links), names, _PATIENCE_SECONDS)

    def run(self, bodies: Bodies, rounds: int) -> None:
        self._bodies, self._blocks = bodies, list(wire.Upload.FromString(bodies.upload).blocks)
        self.start(self._caller.grid, ArrayRecord(), rounds, _PATIENCE_SECONDS)

    def summary(self) -> None:
        """There is nothing to log."""

    def configure_train(self, *_: object) -> Iterable[Message]:
        return self._caller.messages(calls.CONTRIBUTE, self._names, self._bodies.attempt)

    def aggregate_train(self, server_round: int, replies: Iterable[Message]) -> tuple[None, None]:
        uploads: dict[str, list[bytes]] = {name: [] for name in self._names}
        self._caller.take(calls.CONTRIBUTE, replies, self._names, lambda name, part: uploads[name].extend(part.blocks))
        _expect(self._blocks, uploads.values())
        return None, None

    def configure_evaluate(self, *_: object) -> Iterable[Message]:
        return self._caller.messages(calls.OPEN, self._names, self._bodies.total)

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> None:
        answers: dict[str, wire.Opened] = {}
        self._caller.take(calls.OPEN, replies, self._names, answers.__setitem__)
        _expect(wire.Opened.FromString(_OPENED), answers.values())


class BareGrpc:
    def __init__(self, identity: Identity, sites: int) -> None:
        self.outboxes: list[SimpleQueue[bytes | None]] = []
        self._answers: SimpleQueue[bytes] = SimpleQueue()
        handlers: dict[str, Any] = {"Connect": grpc.stream_stream_rpc_method_handler(self._connect)}
        self._server = grpc.server(ThreadPoolExecutor(sites), [grpc.method_handlers_generic_handler("Bare", handlers)])
        credentials = grpc.ssl_server_credentials(
            [(identity.key_pem, identity.certificate_pem)], identity.authority_pem, require_client_auth=True
        )
        self.address = f"127.0.0.1:{self._server.add_secure_port('127.0.0.1:0', credentials)}"
        self._server.start()

    def run(self, bodies: Bodies, rounds: int) -> None:
        for request, answer in [(bodies.attempt, bodies.upload), (bodies.total, _OPENED)] * rounds:
            for outbox in self.outboxes:
                outbox.put(request)
            _expect(answer, [self._answers.get(timeout=_PATIENCE_SECONDS) for _ in self.outboxes])

    def close(self) -> None:
        for outbox in self.outboxes:
            outbox.put(None)
        self._server.stop(None)

    def _connect(self, answers: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[bytes]:
        self.outboxes.append(outbox := SimpleQueue[bytes | None]())
        with suppress(grpc.RpcError):
            for request in iter(outbox.get, None):
                yield request
                self._answers.put(next(answers))


def _serve_both(registry: Path, name: str, bare_address: str, payloads: Sequence[int]) -> None:
    identity, known = Registry(registry).authority().enrol(name, Role.SITE), list(map(_bodies, payloads))
    pairs = [pair for one in known for pair in [(one.attempt, one.upload), (one.total, _OPENED)]]

    def answer(request: bytes) -> bytes:
        """Only the very bytes that were sent get the right answer."""
        return next((reply for expected, reply in pairs if request == expected), b"\xff")

    def serve_bare() -> None:
        credentials = grpc.ssl_channel_credentials(identity.authority_pem, identity.key_pem, identity.certificate_pem)
        channel = grpc.secure_channel(bare_address, credentials, [("grpc.enable_http_proxy", 0)])
        outbox: SimpleQueue[bytes] = SimpleQueue()
        connect: Any = channel.stream_stream("/Bare/Connect")
        for request in connect(iter(outbox.get, None)):
            outbox.put(answer(request))

    app = ClientApp()
    for call in (calls.CONTRIBUTE, calls.OPEN):

        def respond(message: Message, context: Context, kind: Any = call.request) -> Message:
            calls.parse(kind, body := flower.body_of(message))
            return flower.reply_to(message, answer(body))

        category, action = call.message_type.split(".")
        getattr(app, category)(action)(respond)
    threading.Thread(target=serve_bare, daemon=True).start()
    answer_calls(dial(Registry(registry).config().aggregator, identity), answering_with(app, name))


def _expect(sent: object, arrived: Iterable[object]) -> None:
    if any(one != sent for one in arrived):
        raise AssertionError("A body changed on its way.")
