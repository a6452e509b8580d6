"""Members as their certificates describe them, and a member's own credentials."""

from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import StrEnum
from functools import cached_property
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
    load_pem_private_key,
)
from cryptography.x509.oid import NameOID

from wardfed.digests import digest_of
from wardfed.errors import UserError
from wardfed.files import read_limited, replace_file, write_secret
from wardfed.limits import MOST_SETTINGS_BYTES

KEY_FILE = "key.pem"
CERTIFICATE_FILE = "certificate.pem"
AUTHORITY_FILE = "authority.pem"
# What `cryptography` raises for a certificate that is damaged or forged.
CERTIFICATE_ERRORS = (ValueError, TypeError, KeyError, InvalidSignature, UnsupportedAlgorithm, x509.InvalidVersion)


class Role(StrEnum):
    """What a member may do in the consortium. Its certificate states it."""

    SITE = "site"
    COORDINATOR = "coordinator"
    AGGREGATOR = "aggregator"


@dataclass(frozen=True)
class Member:
    """The name, role and public key that a certificate binds together."""

    name: str
    role: Role
    public_key: ec.EllipticCurvePublicKey

    @classmethod
    def of(cls, certificate: x509.Certificate) -> "Member":
        """Returns the member that a certificate names, or raises ValueError. It does not check the issuer."""
        (name,) = certificate.subject.get_attributes_for_oid(NameOID.COMMON_NAME)
        (role,) = certificate.subject.get_attributes_for_oid(NameOID.ORGANIZATIONAL_UNIT_NAME)
        key = certificate.public_key()
        if not (isinstance(key, ec.EllipticCurvePublicKey) and isinstance(key.curve, ec.SECP256R1)):
            raise ValueError("a member's key must be on the curve P-256")
        return cls(str(name.value), Role(str(role.value)), key)

    @property
    def fingerprint(self) -> str:
        """A digest of the key and role alone, so it outlives a renewal, but the authority cannot promote a member."""
        encoded = self.public_key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
        return digest_of("member", self.role, encoded).hex()


def is_current(certificate: x509.Certificate) -> bool:
    """Says whether the present time is within the certificate's period of validity."""
    return certificate.not_valid_before_utc <= datetime.now(UTC) <= certificate.not_valid_after_utc


def new_key() -> ec.EllipticCurvePrivateKey:
    """Returns a random private key on the curve P-256."""
    return ec.generate_private_key(ec.SECP256R1())


def load_key(path: Path) -> ec.EllipticCurvePrivateKey:
    """Reads a private key from a PEM file. Raises UserError if it is missing or damaged."""
    with suppress(ValueError, TypeError, UnsupportedAlgorithm):
        key = load_pem_private_key(read_limited(path, MOST_SETTINGS_BYTES), password=None)
        if isinstance(key, ec.EllipticCurvePrivateKey):
            return key
    raise UserError(f"The key {path} is damaged. Restore it.")


def load_or_make_key(path: Path) -> ec.EllipticCurvePrivateKey:
    """Returns the key at `path`, after writing a new one there if there is none."""
    if not path.exists():
        write_secret(path, _key_pem(new_key()))
    return load_key(path)


def load_certificate(path: Path) -> x509.Certificate:
    """Reads a certificate from a PEM file, without verifying it. Raises UserError if it is missing or damaged."""
    try:
        return x509.load_pem_x509_certificate(read_limited(path, MOST_SETTINGS_BYTES))
    except CERTIFICATE_ERRORS:
        raise UserError(f"The certificate {path} is damaged. Restore it.") from None


def save_certificate(path: Path, certificate: x509.Certificate) -> None:
    """Writes a certificate to a PEM file that anyone may read."""
    replace_file(path, certificate.public_bytes(Encoding.PEM), 0o644)


def _key_pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())


@dataclass(frozen=True)
class Identity:
    """A member's own credentials: its private key, its certificate, and the authority's certificate."""

    key: ec.EllipticCurvePrivateKey = field(repr=False)
    certificate: x509.Certificate
    authority: x509.Certificate

    @cached_property
    def member(self) -> Member:
        """The member as the others see it."""
        return Member.of(self.certificate)

    @property
    def name(self) -> str:
        """The name in the member's certificate."""
        return self.member.name

    @property
    def key_pem(self) -> bytes:
        """The unencrypted private key in PEM, for TLS."""
        return _key_pem(self.key)

    @property
    def certificate_pem(self) -> bytes:
        """The member's certificate in PEM, for TLS."""
        return self.certificate.public_bytes(Encoding.PEM)

    @property
    def certificate_der(self) -> bytes:
        """The member's certificate in DER, as signed statements carry it."""
        return self.certificate.public_bytes(Encoding.DER)

    @property
    def authority_pem(self) -> bytes:
        """The authority's certificate in PEM, for TLS."""
        return self.authority.public_bytes(Encoding.PEM)

    @classmethod
    def load(cls, folder: Path, role: Role) -> "Identity":
        """Reads a folder's credentials. Raises UserError unless the certificate is for its key and for this role."""
        key = load_key(folder / KEY_FILE)
        if not (folder / CERTIFICATE_FILE).exists():
            raise UserError(
                f"{folder} has no certificate yet. Send its request to the coordinator, "
                "and give the members.toml that comes back to the `trust` command."
            )
        identity = cls(key, load_certificate(folder / CERTIFICATE_FILE), load_certificate(folder / AUTHORITY_FILE))
        try:
            member = identity.member
        except CERTIFICATE_ERRORS:
            raise UserError(f"In {folder}, {CERTIFICATE_FILE} is not a consortium member's.") from None
        if key.public_key() != member.public_key:
            raise UserError(f"In {folder}, {CERTIFICATE_FILE} was not issued for {KEY_FILE}.")
        if member.role != role:
            raise UserError(f"The certificate in {folder} is for the role {member.role}, not {role}.")
        return identity
