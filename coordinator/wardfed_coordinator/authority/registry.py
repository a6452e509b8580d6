"""The coordinator's folder: the consortium's authority, its invitations and its member list."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509.oid import NameOID
from pydantic import Field

from wardfed.errors import UserError
from wardfed.files import decode_text, locked, make_private_folder, read_limited
from wardfed.identity.authority import Authority, signing_request
from wardfed.identity.certificates import (
    AUTHORITY_FILE,
    CERTIFICATE_ERRORS,
    CERTIFICATE_FILE,
    KEY_FILE,
    Identity,
    Member,
    Role,
    load_certificate,
    load_key,
    load_or_make_key,
    save_certificate,
)
from wardfed.identity.enrolment import INSTALLED_MEMBERS, Invitation, required_members
from wardfed.identity.members import MEMBERS_FILE, MemberList
from wardfed.identity.names import MemberName, check_name
from wardfed.identity.revocations import remember
from wardfed.identity.signatures import Trust
from wardfed.limits import MOST_MEMBERS, MOST_SETTINGS_BYTES
from wardfed.settings import Settings
from wardfed_coordinator.authority.merging import merged
from wardfed_proto.endpoints import Address, host_and_port

CONFIG_FILE = "consortium.toml"
_AUTHORITY_KEY_FILE = "authority-key.pem"


class ConsortiumConfig(Settings):
    """The contents of `consortium.toml`: the consortium's name, its aggregator's address and who is invited."""

    format_version: Literal[1] = 1
    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9 ._-]{0,63}$")]
    aggregator: Address
    coordinator: MemberName = "coordinator"
    invited: dict[MemberName, Annotated[Role, Field(strict=False)]] = Field(default={}, max_length=MOST_MEMBERS)


@dataclass(frozen=True)
class CaughtUp:
    """What the coordinator has learnt from another member list."""

    before: MemberList
    after: MemberList

    def __str__(self) -> str:
        before, after = self.before.in_good_standing, self.after.in_good_standing
        changes = {
            "Revoked": [name for name in before if after.get(name) != before[name]],
            "Admitted": [name for name in after if before.get(name) != after[name]],
        }
        listed = "".join(f" {change}: {', '.join(sorted(names))}." for change, names in changes.items() if names)
        return f"Caught up from edition {self.before.edition} to edition {self.after.edition}.{listed}"


class Registry:
    """The coordinator's folder, through which it invites, admits and revokes members."""

    def __init__(self, path: Path) -> None:
        if not (path / CONFIG_FILE).exists():
            raise UserError(
                f"{path} is not a consortium's folder: it has no {CONFIG_FILE}. Give --dir, or run `consortium init`."
            )
        self.path = path

    @classmethod
    def found(cls, path: Path, config: ConsortiumConfig) -> "Registry":
        """Creates a consortium in `path`, and returns its registry.

        Run again, it keeps every key and only renews the coordinator's own certificate.
        """
        make_private_folder(path)
        with locked(path):
            if not (path / CONFIG_FILE).exists():
                if (path / KEY_FILE).exists() or (path / AUTHORITY_FILE).exists():
                    raise UserError(f"{path} holds another member's keys. Name a new folder with --dir.")
                config.save(path / CONFIG_FILE)
            registry = cls(path)
            kept = registry.config()
            if (kept.name, kept.aggregator) != (config.name, config.aggregator):
                raise UserError(
                    f"{path} holds the consortium {kept.name} at {kept.aggregator}. Name a new folder with --dir."
                )
            if not (path / AUTHORITY_FILE).exists():
                authority = Authority.create(config.name, load_or_make_key(path / _AUTHORITY_KEY_FILE))
                save_certificate(path / AUTHORITY_FILE, authority.certificate)
            is_new = not (path / CERTIFICATE_FILE).exists()
            key = (load_or_make_key if is_new else load_key)(path / KEY_FILE)
            own = registry.authority().issue(signing_request(key, kept.coordinator), kept.coordinator, Role.COORDINATOR)
            registry._publish(None if is_new else registry.members(), [own])
            save_certificate(path / CERTIFICATE_FILE, own)
        return registry

    def config(self) -> ConsortiumConfig:
        """Reads `consortium.toml`."""
        return ConsortiumConfig.from_file(self.path / CONFIG_FILE)

    def authority(self) -> Authority:
        """Reads the certificate authority, with its private key."""
        return Authority(load_key(self.path / _AUTHORITY_KEY_FILE), load_certificate(self.path / AUTHORITY_FILE))

    def identity(self) -> Identity:
        """Reads the coordinator's own key and certificate."""
        return Identity.load(self.path, Role.COORDINATOR)

    def members(self) -> MemberList:
        """Reads the latest member list, with every revocation that this folder remembers."""
        return required_members(self.path)

    def trust(self) -> Trust:
        """Returns trust in every member that is not revoked, for checking results.

        Expired certificates pass, since results may be fetched long after they were signed.
        """
        fingerprints = {name: member.fingerprint for name, member in self.members().in_good_standing.items()}
        return Trust(self.identity().authority, fingerprints, allow_expired=True)

    def invite(self, name: str, role: Role) -> Invitation:
        """Notes that `name` may enrol in this role, and returns the invitation to send to it."""
        check_name(name)
        with locked(self.path):
            config = self.config()
            taken = {**config.invited, config.coordinator: Role.COORDINATOR}.get(name, role)
            if taken != role:
                raise UserError(f"{name} has the role {taken} already. Choose another name.")
            self._note_invited({name: role})
        authority = load_certificate(self.path / AUTHORITY_FILE).public_bytes(Encoding.PEM).decode()
        return Invitation(format_version=1, name=name, role=role, aggregator=config.aggregator, authority=authority)

    def sign(self, requests: Sequence[Path]) -> list[Member]:
        """Issues a certificate for each request file, publishes a new member list, and returns the members.

        If one request is refused, none is signed. A second request with the same key is a renewal.
        """
        with locked(self.path):
            config, authority, members = self.config(), self.authority(), self.members()
            standing, issued = members.in_good_standing, []
            for path in requests:
                certificate = _issue(path, config, authority)
                member = Member.of(certificate)
                if member.fingerprint in members.revoked:
                    raise UserError(f"The key in {path} has been revoked. {member.name} must enrol with a new key.")
                if standing.setdefault(member.name, member) != member:
                    raise UserError(f"{member.name} is a member already, with another key. Revoke that one first.")
                if sum(other.public_key == member.public_key for other in standing.values()) > 1:
                    raise UserError(f"The key in {path} is another member's.")
                issued.append(certificate)
            self._publish(members, issued)
        return list(map(Member.of, issued))

    def revoke(self, name: str) -> Member:
        """Publishes a member list in which this member's key is revoked, and returns the member."""
        with locked(self.path):
            members = self.members()
            if name not in members.certificates:
                raise UserError(f"There is no member {name!r}. The members are: {', '.join(members.certificates)}.")
            member = Member.of(members.certificates[name])
            if member.role == Role.COORDINATOR:
                raise UserError("The coordinator holds the authority's key. If that is stolen, found a new consortium.")
            self._publish(members, [], [member.fingerprint])
        return member

    def catch_up(self, other: MemberList) -> CaughtUp | None:
        """Publishes what both lists hold, as an edition above both. Returns None if this folder was not behind."""
        with locked(self.path):
            ours = self.members()
            certificates, revoked = merged(ours, other)
            held = ours.certificates, ours.revoked - ours.omitted
            is_the_same = (other.edition, other.certificates, other.revoked) == (ours.edition, *held)
            if (certificates, revoked) == held and (other.edition < ours.edition or is_the_same):
                return None
            members = map(Member.of, certificates.values())
            # The invitations may have been lost as well, and a renewal needs one.
            self._note_invited({one.name: one.role for one in members if one.role != Role.COORDINATOR})
            self._publish(replace(ours, edition=max(ours.edition, other.edition)), certificates.values(), revoked)
            return CaughtUp(ours, self.members())

    def _note_invited(self, roles: Mapping[str, Role]) -> None:
        config = self.config()
        table = config.model_dump() | {"invited": {**config.invited, **roles}}
        ConsortiumConfig.checked(table, "The consortium").save(self.path / CONFIG_FILE)

    def _publish(
        self, before: MemberList | None, issued: Iterable[x509.Certificate], revoked: Iterable[str] = ()
    ) -> None:
        latest = {Member.of(certificate).name: certificate for certificate in issued}
        members = MemberList.signed(
            self.authority(),
            before.edition + 1 if before else 1,
            {**(before.certificates if before else {}), **latest}.values(),
            {*(before.revoked if before else ()), *revoked},
        )
        remember(members.revoked, self.path)
        members.save(self.path / INSTALLED_MEMBERS)
        members.save(self.path / MEMBERS_FILE)


def _issue(path: Path, config: ConsortiumConfig, authority: Authority) -> x509.Certificate:
    text = decode_text(read_limited(path, MOST_SETTINGS_BYTES), str(path))
    try:
        request = x509.load_pem_x509_csr(text.encode())
        (attribute,) = request.subject.get_attributes_for_oid(NameOID.COMMON_NAME)
        if (name := str(attribute.value)) not in config.invited:
            raise UserError(f"{path} is from {name!r:.70}, who has not been invited. Run `consortium invite` first.")
        certificate = authority.issue(request, name, config.invited[name], [host_and_port(config.aggregator)[0]])
        Member.of(certificate)
    except CERTIFICATE_ERRORS:
        raise UserError(f"{path} is not a request from `site init` or `server init`, or is damaged.") from None
    return certificate
