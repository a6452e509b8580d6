"""A consortium's certificate authority. It signs requests, so a member's key never has to travel."""

import ipaddress
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.types import CertificatePublicKeyTypes
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from wardfed.errors import UserError
from wardfed.identity.certificates import Identity, Role, new_key
from wardfed.identity.names import check_name

_AUTHORITY_LIFETIME = timedelta(days=3650)
_MEMBER_LIFETIME = timedelta(days=365)
_CLOCK_SKEW = timedelta(hours=1)


def signing_request(key: ec.EllipticCurvePrivateKey, name: str) -> x509.CertificateSigningRequest:
    """Returns a request that proves possession of the key. The name only says which invitation it answers."""
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
    return x509.CertificateSigningRequestBuilder(subject).sign(key, SHA256())


@dataclass(frozen=True)
class Authority:
    """The key and the self-signed certificate with which a consortium issues its members' certificates."""

    key: ec.EllipticCurvePrivateKey = field(repr=False)
    certificate: x509.Certificate

    @classmethod
    def create(cls, consortium: str, key: ec.EllipticCurvePrivateKey | None = None) -> "Authority":
        """Returns a new authority that is valid for ten years. It makes a key unless it is given one."""
        key = key or new_key()
        subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, consortium)])
        builder = _builder(subject, subject, key.public_key(), _AUTHORITY_LIFETIME)
        builder = builder.add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        return cls(key, builder.sign(key, SHA256()))

    def issue(
        self,
        request: x509.CertificateSigningRequest,
        name: str,
        role: Role,
        hosts: Sequence[str] = (),
        lifetime: timedelta = _MEMBER_LIFETIME,
    ) -> x509.Certificate:
        """Returns a certificate for the request's key, under this name and role.

        Only an aggregator's certificate can serve TLS, at `hosts`, so no other member can stand in for it.
        """
        check_name(name)
        if not request.is_signature_valid:
            raise UserError(f"The signing request for {name} is damaged. Ask for a new one.")
        subject = x509.Name(
            [
                x509.NameAttribute(NameOID.ORGANIZATIONAL_UNIT_NAME, role.value),
                x509.NameAttribute(NameOID.COMMON_NAME, name),
            ]
        )
        serves = role == Role.AGGREGATOR
        usage = ExtendedKeyUsageOID.SERVER_AUTH if serves else ExtendedKeyUsageOID.CLIENT_AUTH
        builder = (
            _builder(subject, self.certificate.subject, request.public_key(), lifetime)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(x509.ExtendedKeyUsage([usage]), critical=False)
        )
        if serves:
            builder = builder.add_extension(x509.SubjectAlternativeName(map(_host, hosts)), critical=False)
        return builder.sign(self.key, SHA256())

    def enrol(self, name: str, role: Role, hosts: Sequence[str] = ()) -> Identity:
        """Returns a new member's key and certificate in one step, for a consortium that lives on one machine."""
        key = new_key()
        return Identity(key, self.issue(signing_request(key, name), name, role, hosts), self.certificate)


def _builder(
    subject: x509.Name, issuer: x509.Name, key: CertificatePublicKeyTypes, lifetime: timedelta
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return x509.CertificateBuilder(issuer, subject, key, x509.random_serial_number(), now - _CLOCK_SKEW, now + lifetime)


def _host(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
