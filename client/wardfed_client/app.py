"""The Flower `ClientApp`. Every answer passes through here, and a failure leaves as a fixed code."""

import logging
import traceback
from collections.abc import Callable

from wardfed.errors import Code, Refusal
from wardfed_client import metrics
from wardfed_client.site import Site
from wardfed_proto import calls, flower
from wardfed_proto.calls import Call, Reply, Request, signed_from_wire, signed_to_wire
from wardfed_proto.flower import ClientApp, Context, Message
from wardfed_proto.v1 import protocol_pb2 as wire

log = logging.getLogger(__name__)


def build_client_app(site: Site) -> ClientApp:
    app = ClientApp()

    def answers(call: Call[Request, Reply]) -> Callable[[Callable[[Request], Reply]], None]:
        def register(handler: Callable[[Request], Reply]) -> None:
            def respond(message: Message, context: Context) -> Message:
                return flower.reply_to(message, _guarded(call, handler, message))

            category, action = call.message_type.split(".")
            getattr(app, category)(action)(respond)

        return register

    @answers(calls.PROPOSE)
    def propose(proposal: wire.Signed) -> wire.Nothing:
        site.accept(signed_from_wire(proposal))
        return wire.Nothing()

    @answers(calls.OFFER)
    def offer(epoch: wire.Epoch) -> wire.Signed:
        return signed_to_wire(site.participation.offer(epoch.number))

    @answers(calls.DEAL)
    def deal(request: wire.Offers) -> wire.Shares:
        shares = site.participation.deal(list(map(signed_from_wire, request.offers)))
        return wire.Shares(by_member={name: signed_to_wire(share) for name, share in shares.items()})

    @answers(calls.JOIN)
    def join(request: wire.Join) -> wire.Nothing:
        site.participation.join(list(map(signed_from_wire, request.offers)), signed_from_wire(request.share))
        return wire.Nothing()

    @answers(calls.CONTRIBUTE)
    def contribute(attempt: wire.Attempt) -> wire.Ciphertexts:
        return wire.Ciphertexts(blocks=site.participation.contribute(attempt.number, attempt.roster))

    @answers(calls.OPEN)
    def open_total(total: wire.Ciphertexts) -> wire.Opened:
        return wire.Opened(blinded_state=site.participation.open(total.blocks))

    @answers(calls.FINISH)
    def finish(request: wire.Finish) -> wire.Sealed:
        return wire.Sealed(content=site.finish(request.with_weights))

    @answers(calls.ABANDON)
    def abandon(request: wire.Nothing) -> wire.Nothing:
        site.abandon()
        return wire.Nothing()

    return app


def _guarded(call: Call[Request, Reply], handler: Callable[[Request], Reply], message: Message) -> bytes | Code:
    try:
        return handler(calls.parse(call.request, flower.body_of(message))).SerializeToString()
    except Refusal as refusal:
        code = refusal.code
        log.warning("Refused %s: %s", call.message_type, refusal)
    except Exception as error:
        # An exception's text can quote patient data, and logs get shipped. Its kind and place cannot.
        code = Code.SITE_FAULT
        place = "".join(traceback.format_tb(error.__traceback__))
        log.error("%s in %s, at:\n%s", type(error).__name__, call.message_type, place)
    metrics.REFUSALS.labels(code.name.lower()).inc()
    return code
