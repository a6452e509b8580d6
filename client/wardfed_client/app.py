"""The Flower `ClientApp`: which call does what."""

from collections.abc import Callable

from wardfed_client.outgoing import Outgoing
from wardfed_client.runs.admission import decide, file_proposal
from wardfed_client.site import Site
from wardfed_proto import calls, flower
from wardfed_proto.calls import Call, Reply, Request, signed_from_wire, signed_to_wire
from wardfed_proto.flower import ClientApp, Context, Message
from wardfed_proto.v1 import protocol_pb2 as wire


def build_client_app(site: Site) -> ClientApp:
    """Returns the Flower app that answers the aggregator's calls for `site`. Every answer goes through `Outgoing`."""
    app, outgoing, folder = ClientApp(), Outgoing(site), site.folder

    def answers(call: Call[Request, Reply]) -> Callable[[Callable[[Request], Reply]], None]:
        def register(handler: Callable[[Request], Reply]) -> None:
            def respond(message: Message, context: Context) -> Message:
                return flower.reply_to(message, outgoing.answer(call, handler, flower.body_of(message)))

            category, action = call.message_type.split(".")
            getattr(app, category)(action)(respond)

        return register

    @answers(calls.PROPOSE)
    def propose(request: wire.Proposed) -> wire.Nothing:
        file_proposal(folder, request, site.new_proposals)
        decide(folder, request.run, reserve=False)
        return wire.Nothing()

    @answers(calls.DECISION)
    def decision(request: wire.RunName) -> wire.Nothing:
        decide(folder, request.run, reserve=False)
        return wire.Nothing()

    @answers(calls.BEGIN)
    def begin(request: wire.Proposed) -> wire.Standing:
        positions, certificate = site.begin(request), folder.identity().certificate_der
        return wire.Standing(positions=positions, certificate=certificate, trusted=site.trusted_members(request.run))

    answers(calls.ENDORSE_STATE)(site.endorse_state)

    @answers(calls.CATCH_UP)
    def catch_up(request: wire.Endorsed) -> wire.Nothing:
        site.catch_up(request)
        return wire.Nothing()

    @answers(calls.OFFER)
    def offer(epoch: wire.Epoch) -> wire.Signed:
        return signed_to_wire(site.participation(epoch.run).offer(epoch.roster, folder.identity(), folder.trust()))

    @answers(calls.DEAL)
    def deal(request: wire.Offers) -> wire.Shares:
        shares = site.participation(request.run).deal(list(map(signed_from_wire, request.offers)))
        return wire.Shares(by_member={name: signed_to_wire(share) for name, share in shares.items()})

    @answers(calls.JOIN)
    def join(request: wire.Join) -> wire.Nothing:
        offers = list(map(signed_from_wire, request.offers))
        site.participation(request.run).join(offers, signed_from_wire(request.share))
        return wire.Nothing()

    @answers(calls.CONTRIBUTE)
    def contribute(attempt: wire.Attempt) -> wire.Upload:
        return wire.Upload(blocks=site.contribute(attempt))

    @answers(calls.OPEN)
    def open_total(total: wire.Total) -> wire.Opened:
        return wire.Opened(blinded_state=site.open(total))

    answers(calls.FINISH)(site.finish)

    @answers(calls.CLOSE)
    def close(request: wire.RunName) -> wire.Closed:
        return wire.Closed(lacks_model=site.close(request.run))

    @answers(calls.DELIVER)
    def deliver(request: wire.Endorsed) -> wire.Nothing:
        site.deliver(request)
        return wire.Nothing()

    return app
