"""Two member lists of one consortium as one, for a coordinator whose folder was restored from a backup."""

from collections.abc import Mapping

from cryptography import x509

from wardfed.identity.certificates import Member
from wardfed.identity.members import MemberList


def merged(ours: MemberList, theirs: MemberList) -> tuple[Mapping[str, x509.Certificate], frozenset[str]]:
    """Returns the certificates and the revocations of both lists together.

    A name keeps its latest key that is not revoked, and its other key is revoked.
    """
    certificates, revoked = dict(ours.certificates), set(ours.revoked | theirs.revoked)
    for name, their_certificate in theirs.certificates.items():
        both = certificates.get(name, their_certificate), their_certificate
        certificates[name] = max(both, key=lambda one: (_fingerprint(one) not in revoked, one.not_valid_before_utc))
        # The aggregator admits any key that is not revoked, so one that merely left the list could use the name.
        revoked |= set(map(_fingerprint, both)) - {_fingerprint(certificates[name])}
    return certificates, frozenset(revoked)


def _fingerprint(certificate: x509.Certificate) -> str:
    return Member.of(certificate).fingerprint
