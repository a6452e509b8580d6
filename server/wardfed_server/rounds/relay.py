"""Messages that the aggregator passes between sites, and can neither read nor forge."""

import random
from collections.abc import Sequence
from contextlib import suppress

from cryptography import x509

from wardfed.errors import Code, Refusal
from wardfed.identity.certificates import CERTIFICATE_ERRORS, Member
from wardfed_proto import calls
from wardfed_proto.calls import Call
from wardfed_proto.v1 import protocol_pb2 as wire
from wardfed_server import metrics
from wardfed_server.transport.caller import Caller


def begin_epoch(caller: Caller, run: str, roster: Sequence[str]) -> None:
    """Relays a key agreement among the roster: all make offers, one deals shares, and all join."""
    metrics.KEY_EPOCHS.inc()
    offers = []

    def note(name: str, offer: wire.Signed) -> None:
        fingerprint_of(offer.certificate, name)
        offers.append(offer)

    messages = caller.messages(calls.OFFER, roster, wire.Epoch(run=run, roster=roster))
    caller.take(calls.OFFER, caller.grid.send_and_receive(messages, timeout=caller.deadline), roster, note)
    shares = caller.ask_one(calls.DEAL, min(roster), wire.Offers(run=run, offers=offers)).by_member
    caller.ask(calls.JOIN, {name: wire.Join(run=run, offers=offers, share=shares[name]) for name in roster})


def endorsements(
    caller: Caller,
    call: Call[wire.Endorse, wire.Sealed],
    holders: Sequence[str],
    request: wire.Endorse,
    senders: int = 1,
) -> list[wire.Sealed]:
    """Returns each holder's sealed endorsement. So many `senders`, drawn anew each time, include the content."""
    with_content = wire.Endorse(with_content=True)
    with_content.MergeFrom(request)
    requests = dict.fromkeys(holders, request) | dict.fromkeys(random.sample(holders, senders), with_content)
    return list(caller.ask(call, requests).values())


def fingerprint_of(certificate: bytes, sender: str) -> str:
    """Returns the fingerprint of the sender's certificate, and refuses one in another's name.

    The sites would refuse it too, but then the blame would fall on them.
    """
    with suppress(*CERTIFICATE_ERRORS):
        if (member := Member.of(x509.load_der_x509_certificate(certificate))).name == sender:
            return member.fingerprint
    raise Refusal(Code.UNTRUSTED_SIGNER)
