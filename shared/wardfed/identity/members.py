"""`members.toml`: every member's certificate, and who has been revoked, signed by the authority. It is public."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding

from wardfed.digests import digest_of
from wardfed.errors import UserError
from wardfed.files import read_limited, replace_file
from wardfed.identity.authority import Authority
from wardfed.identity.certificates import CERTIFICATE_ERRORS, Member
from wardfed.identity.names import Fingerprint, check_name
from wardfed.identity.signatures import signature_on, verify
from wardfed.limits import MOST_SETTINGS_BYTES
from wardfed.settings import Settings, parse_toml

MEMBERS_FILE = "members.toml"
_TOPIC = b"members"


class _Stored(Settings):
    format_version: Literal[1]
    edition: int
    revoked: list[Fingerprint]
    certificates: list[str]
    signature: str


@dataclass(frozen=True)
class MemberList:
    """One edition of the member list, whose signature has been verified. `content` is the file's bytes."""

    edition: int  # Rises with each change, but a coordinator that is restored from a backup repeats numbers.
    certificates: Mapping[str, x509.Certificate]  # The latest for each name, revoked or not.
    revoked: frozenset[str]  # Fingerprints, which cover every certificate ever issued for a key.
    content: bytes
    omitted: frozenset[str] = frozenset()  # Those in `revoked` that `content` lacks: other lists had them.

    @classmethod
    def signed(
        cls, authority: Authority, edition: int, certificates: Iterable[x509.Certificate], revoked: Collection[str]
    ) -> "MemberList":
        """Returns a new edition with these certificates and revoked fingerprints, signed by the authority."""
        listed = list(certificates)
        stored = _Stored(
            format_version=1,
            edition=edition,
            revoked=sorted(revoked),
            certificates=[certificate.public_bytes(Encoding.PEM).decode() for certificate in listed],
            signature=signature_on(authority.key, _TOPIC, _digest(edition, listed, revoked)).hex(),
        )
        return cls.parse(stored.to_toml(), authority.certificate, MEMBERS_FILE)

    @classmethod
    def parse(cls, content: bytes, authority: x509.Certificate, source: str) -> "MemberList":
        """Returns the list in `content`. Raises a UserError that names `source` unless this authority signed it."""
        stored = _Stored.checked(parse_toml(content, source), f"The member list {source}")
        key = authority.public_key()
        assert isinstance(key, ec.EllipticCurvePublicKey)
        try:
            listed = [x509.load_pem_x509_certificate(pem.encode()) for pem in stored.certificates]
            verify(key, bytes.fromhex(stored.signature), _TOPIC, _digest(stored.edition, listed, stored.revoked))
            certificates = {Member.of(certificate).name: certificate for certificate in listed}
        except CERTIFICATE_ERRORS:
            raise UserError(
                f"{source} was changed on the way, or is another consortium's. Ask the coordinator for a new copy."
            ) from None
        for name in certificates:
            check_name(name)
        return cls(stored.edition, certificates, frozenset(stored.revoked), content)

    @classmethod
    def load(cls, path: Path, authority: x509.Certificate) -> "MemberList":
        """Reads a list from a file, and verifies it as `parse` does."""
        return cls.parse(read_limited(path, MOST_SETTINGS_BYTES), authority, str(path))

    def save(self, path: Path) -> None:
        """Writes the list as it was signed, and so without the revocations in `omitted`."""
        replace_file(path, self.content, 0o644)

    def also_revoking(self, fingerprints: frozenset[str]) -> "MemberList":
        """Returns this list with more fingerprints revoked, which are known from other lists."""
        return replace(self, revoked=self.revoked | fingerprints, omitted=self.omitted | (fingerprints - self.revoked))

    @property
    def warning(self) -> str | None:
        """A message for the operator if this list presents a key as good that another list revoked, or else None."""
        names = sorted(name for name, one in self.certificates.items() if Member.of(one).fingerprint in self.omitted)
        if not names:
            return None
        return (
            f"This list omits the revocation of {', '.join(names)}, which still holds here. "
            "Tell the coordinator, whose folder may have been restored: `wardfed consortium catch-up` mends that."
        )

    @property
    def in_good_standing(self) -> dict[str, Member]:
        """The members whose keys are not revoked, by name."""
        members = map(Member.of, self.certificates.values())
        return {member.name: member for member in members if member.fingerprint not in self.revoked}


def _digest(edition: int, certificates: Iterable[x509.Certificate], revoked: Collection[str]) -> bytes:
    encoded = (certificate.public_bytes(Encoding.DER) for certificate in certificates)
    return digest_of(edition, digest_of(*encoded), digest_of(*sorted(revoked)))
