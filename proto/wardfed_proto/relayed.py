"""Calls and answers that pass through stock Flower, which is trusted with nothing but their delivery."""

import secrets
from collections.abc import Collection

from cryptography import x509

from wardfed.digests import digest_of
from wardfed.errors import Code, Refusal
from wardfed.identity.certificates import CERTIFICATE_ERRORS, Identity, Member, Role
from wardfed.identity.signatures import Trust, sign
from wardfed_proto.calls import parse, signed_from_wire, signed_to_wire
from wardfed_proto.endpoints import PROTOCOL_VERSION
from wardfed_proto.framing import Parcel
from wardfed_proto.v1.protocol_pb2 import Signed
from wardfed_proto.v1.relay_pb2 import RelayedAnswer, RelayedCall

PING_SECONDS = 30  # How often a site is called when there is nothing to ask.

_CALL_TOPIC = b"relayed call"


def signed_call(aggregator: Identity, ticket: bytes, parcel: Parcel) -> Signed:
    """Signs a call for a SuperNode to relay. `ticket` is from the site's last answer, and prevents a replay."""
    call = RelayedCall(
        protocol_version=PROTOCOL_VERSION,
        ticket=ticket,
        nonce=secrets.token_bytes(16),
        type=parcel.type,
        body=parcel.body,
    )
    return signed_to_wire(sign(aggregator, _CALL_TOPIC, call.SerializeToString()))


def checked_call(call: Signed, trust: Trust) -> RelayedCall:
    """Returns a relayed call's contents, and refuses it unless an aggregator of the consortium has signed it."""
    _check(call, _CALL_TOPIC, Role.AGGREGATOR, trust.authority, trust.revoked)
    return parse(RelayedCall, call.body)


def signed_answer(site: Identity, call: Signed, ticket: bytes, parcel: Parcel) -> Signed:
    """Signs a site's answer to this very `call`. `ticket` is what the next call must carry."""
    answer = RelayedAnswer(ticket=ticket, refusal=parcel.refusal or 0, body=parcel.body)
    return signed_to_wire(sign(site, _answer_topic(call), answer.SerializeToString()))


def checked_answer(answer: Signed, call: Signed, authority: x509.Certificate) -> tuple[x509.Certificate, RelayedAnswer]:
    """Returns a relayed answer's signer and contents, and refuses it unless a site has signed it for this `call`."""
    return _check(answer, _answer_topic(call), Role.SITE, authority), parse(RelayedAnswer, answer.body)


def _answer_topic(call: Signed) -> bytes:
    return digest_of("relayed answer", call.body)


def _check(
    signed: Signed, topic: bytes, role: Role, authority: x509.Certificate, revoked: Collection[str] = ()
) -> x509.Certificate:
    """Checks a signature on the authority's word alone, as TLS would. That makes nobody a trusted peer."""
    try:
        claimed = Member.of(certificate := x509.load_der_x509_certificate(signed.certificate))
    except CERTIFICATE_ERRORS:
        raise Refusal(Code.UNTRUSTED_SIGNER) from None
    Trust(authority, {claimed.name: claimed.fingerprint}, revoked).signer(signed_from_wire(signed), topic, role)
    return certificate
