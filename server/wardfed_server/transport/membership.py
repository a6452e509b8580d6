"""The latest member list that the aggregator has been given, and the revocations of every list."""

import logging
import threading
from pathlib import Path

from cryptography import x509

from wardfed.errors import UserError
from wardfed.identity.certificates import Member, is_current
from wardfed.identity.enrolment import INSTALLED_MEMBERS, required_members
from wardfed.identity.members import MemberList
from wardfed.identity.revocations import REVOCATIONS_FILE, remember

log = logging.getLogger(__name__)


class Membership:
    """Decides who may still connect. A revocation stays in force, whatever list comes later."""

    def __init__(self, folder: Path, authority: x509.Certificate) -> None:
        self._folder = folder
        self._authority = authority
        self._lock = threading.Lock()
        self.listed = required_members(folder)
        self._read_at: list[int] = []

    def objection_to(self, certificate: x509.Certificate) -> str | None:
        """Returns why a certificate is no longer accepted, or None if it is.

        TLS has checked the issuer. It checked the dates too, but only when the connection was made.
        """
        if Member.of(certificate).fingerprint in self.listed.revoked:
            return "the certificate has been revoked"
        return None if is_current(certificate) else "the certificate has expired"

    def is_revoked(self, name: str) -> bool:
        """Says whether the key that the list has under this name is revoked."""
        certificate = self.listed.certificates.get(name)
        return certificate is not None and Member.of(certificate).fingerprint in self.listed.revoked

    def install(self, content: bytes) -> MemberList:
        """Checks and stores a member list, unless a later one is in use, and returns the one that was in use before."""
        members = MemberList.parse(content, self._authority, "The list")
        self.follow_files()
        with self._lock:
            before = self.listed
            # In force even if it cannot be stored, in which case the caller is told and sends it again.
            self._take_up(members)
            remember(self.listed.revoked, self._folder)
            self.listed.save(self._folder / INSTALLED_MEMBERS)
        return before

    def follow_files(self) -> None:
        """Takes up what `server trust` has stored: a list, or only the revocations of one that it refused."""
        paths = self._folder / INSTALLED_MEMBERS, self._folder / REVOCATIONS_FILE
        try:
            with self._lock:
                if (changed_at := [path.stat().st_mtime_ns for path in paths if path.exists()]) != self._read_at:
                    self._read_at = changed_at
                    self._take_up(required_members(self._folder))
        except FileNotFoundError:
            pass
        except UserError as error:
            log.error("Keeping the member list in use: %s", error)

    def _take_up(self, members: MemberList) -> None:
        latest = max(self.listed, members, key=lambda one: one.edition)
        self.listed = latest.also_revoking(self.listed.revoked | members.revoked)
