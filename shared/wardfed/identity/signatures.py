"""Statements that one member signs and another checks, with the aggregator in between."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256

from wardfed.digests import digest_of
from wardfed.errors import Code, Refusal
from wardfed.identity.certificates import CERTIFICATE_ERRORS, Identity, Member, Role, is_current


@dataclass(frozen=True)
class Signed:
    """A statement with its signature and its signer's certificate. It is unverified until `Trust.signer` passes it."""

    certificate: bytes
    body: bytes
    signature: bytes


def sign(identity: Identity, topic: bytes, body: bytes) -> Signed:
    """Returns `body` as this member's signed statement on `topic`."""
    return Signed(identity.certificate_der, body, signature_on(identity.key, topic, body))


def signature_on(key: ec.EllipticCurvePrivateKey, topic: bytes, body: bytes) -> bytes:
    """Returns an ECDSA signature over the topic and the body.

    The topic is not sent. The checker supplies it, so a statement is valid in one context only.
    """
    return key.sign(_statement(topic, body), ec.ECDSA(SHA256()))


def verify(key: ec.EllipticCurvePublicKey, signature: bytes, topic: bytes, body: bytes) -> None:
    """Raises InvalidSignature unless the key's owner signed this topic and body."""
    key.verify(signature, _statement(topic, body), ec.ECDSA(SHA256()))


@dataclass(frozen=True)
class Trust:
    """The fingerprints that a member has accepted, by name. The authority is not enough: it could invent peers."""

    authority: x509.Certificate
    fingerprints: Mapping[str, str]
    revoked: Collection[str] = ()
    allow_expired: bool = False  # For statements that were made long ago.

    def accepted(self, name: str) -> str | None:
        """Returns the fingerprint that is trusted for this name, or None if there is none or it is revoked."""
        fingerprint = self.fingerprints.get(name)
        return None if fingerprint in self.revoked else fingerprint

    def member(self, encoded_certificate: bytes) -> Member:
        """Returns the member in a DER certificate. Raises Refusal unless it is valid and its key is accepted."""
        try:
            certificate = x509.load_der_x509_certificate(encoded_certificate)
            certificate.verify_directly_issued_by(self.authority)
            member = Member.of(certificate)
            in_date = self.allow_expired or is_current(certificate)
        except CERTIFICATE_ERRORS:
            raise Refusal(Code.UNTRUSTED_SIGNER) from None
        if not in_date or self.accepted(member.name) != member.fingerprint:
            raise Refusal(Code.UNTRUSTED_SIGNER)
        return member

    def signer(self, signed: Signed, topic: bytes, role: Role) -> Member:
        """Returns who signed a statement. Raises Refusal unless a trusted member of this role did, on this topic."""
        member = self.member(signed.certificate)
        try:
            verify(member.public_key, signed.signature, topic, signed.body)
        except InvalidSignature:
            raise Refusal(Code.UNTRUSTED_SIGNER) from None
        if member.role != role:
            raise Refusal(Code.UNTRUSTED_SIGNER)
        return member


def _statement(topic: bytes, body: bytes) -> bytes:
    # The same key signs TLS handshakes, whose signed text never starts like this.
    return b"wardfed statement 1" + digest_of(topic, body)
