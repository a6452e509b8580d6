"""Members as their certificates describe them, and a member's own credentials."""

from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from cryptography import x509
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
from wardfed.files import read_limited, write_secret
from wardfed.limits import MOST_SETTINGS_BYTES


class Role(StrEnum):
    SITE = "site"
    COORDINATOR = "coordinator"
    AGGREGATOR = "aggregator"


@dataclass(frozen=True)
class Member:
    name: str
    role: Role
    public_key: ec.EllipticCurvePublicKey

    @classmethod
    def of(cls, certificate: x509.Certificate) -> "Member":
        """Raises ValueError for a certificate that is not a member's. It does not check the issuer."""
        (name,) = certificate.subject.get_attributes_for_oid(NameOID.COMMON_NAME)
        (role,) = certificate.subject.get_attributes_for_oid(NameOID.ORGANIZATIONAL_UNIT_NAME)
        key = certificate.public_key()
        if not (isinstance(key, ec.EllipticCurvePublicKey) and isinstance(key.curve, ec.SECP256R1)):
            raise ValueError("a member's key must be on the curve P-256")
        return cls(str(name.value), Role(str(role.value)), key)

    @property
    def fingerprint(self) -> str:
        """Of the key and role alone: it outlives a renewal, but the authority cannot promote a member."""
        encoded = self.public_key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
        return digest_of("member", self.role, encoded).hex()


def new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


@dataclass(frozen=True)
class Identity:
    key: ec.EllipticCurvePrivateKey = field(repr=False)
    certificate: x509.Certificate
    authority: x509.Certificate

    @property
    def member(self) -> Member:
        return Member.of(self.certificate)

    @property
    def name(self) -> str:
        return self.member.name

    @property
    def key_pem(self) -> bytes:
        return self.key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())

    @property
    def certificate_pem(self) -> bytes:
        return self.certificate.public_bytes(Encoding.PEM)

    @property
    def authority_pem(self) -> bytes:
        return self.authority.public_bytes(Encoding.PEM)

    def save(self, folder: Path) -> None:
        write_secret(folder / "key.pem", self.key_pem)
        (folder / "certificate.pem").write_bytes(self.certificate_pem)
        (folder / "authority.pem").write_bytes(self.authority_pem)

    @classmethod
    def load(cls, folder: Path, role: Role) -> "Identity":
        key_pem, certificate_pem, authority_pem = (
            read_limited(folder / f"{name}.pem", MOST_SETTINGS_BYTES) for name in ("key", "certificate", "authority")
        )
        try:
            key = load_pem_private_key(key_pem, password=None)
            certificate, authority = map(x509.load_pem_x509_certificate, (certificate_pem, authority_pem))
            member = Member.of(certificate)
        except (ValueError, TypeError):
            raise UserError(f"A key or certificate in {folder} is damaged. Restore the .pem files.") from None
        if not isinstance(key, ec.EllipticCurvePrivateKey) or key.public_key() != member.public_key:
            raise UserError(f"In {folder}, certificate.pem was not issued for key.pem.")
        if member.role != role:
            raise UserError(f"The certificate in {folder} is for the role {member.role}, not {role}.")
        return cls(key, certificate, authority)
