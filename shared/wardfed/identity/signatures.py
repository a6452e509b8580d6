"""Statements that one member signs and another checks, with the aggregator in between."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding

from wardfed.digests import digest_of
from wardfed.errors import Code, Refusal
from wardfed.identity.certificates import Identity, Member, Role


@dataclass(frozen=True)
class Signed:
    certificate: bytes
    body: bytes
    signature: bytes


def sign(identity: Identity, topic: bytes, body: bytes) -> Signed:
    """The topic is not sent. The checker supplies it, so a statement is valid in one context only."""
    signature = identity.key.sign(_statement(topic, body), ec.ECDSA(SHA256()))
    return Signed(identity.certificate.public_bytes(Encoding.DER), body, signature)


@dataclass(frozen=True)
class Trust:
    """Whom a member believes. The authority's word is not enough: it could invent peers."""

    authority: x509.Certificate
    fingerprints: Mapping[str, str]

    def signer(self, signed: Signed, topic: bytes, role: Role) -> Member:
        try:
            certificate = x509.load_der_x509_certificate(signed.certificate)
            certificate.verify_directly_issued_by(self.authority)
            member = Member.of(certificate)
            member.public_key.verify(signed.signature, _statement(topic, signed.body), ec.ECDSA(SHA256()))
        except (ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm, x509.InvalidVersion):
            raise Refusal(Code.UNTRUSTED_SIGNER) from None
        current = certificate.not_valid_before_utc <= datetime.now(UTC) <= certificate.not_valid_after_utc
        if not current or member.role != role or self.fingerprints.get(member.name) != member.fingerprint:
            raise Refusal(Code.UNTRUSTED_SIGNER)
        return member


def _statement(topic: bytes, body: bytes) -> bytes:
    # The same key signs TLS handshakes, whose signed text never starts like this.
    return b"wardfed statement 1" + digest_of(topic, body)
