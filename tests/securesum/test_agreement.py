from dataclasses import replace
from datetime import timedelta

import pytest

from tests.support import refused
from wardfed.errors import Code
from wardfed.identity.authority import Authority, signing_request
from wardfed.identity.certificates import Role
from wardfed.identity.signatures import Trust, sign
from wardfed.securesum.agreement import KeyAgreement

NAMES = ["a", "b", "c"]
AUTHORITY = Authority.create("test")
SITES = {name: AUTHORITY.enrol(name, Role.SITE) for name in NAMES}
TRUST = Trust(AUTHORITY.certificate, {name: site.member.fingerprint for name, site in SITES.items()})


def side(identity, run=b"run"):
    return KeyAgreement(identity, TRUST, NAMES, run)


def reissued(authority, role=Role.SITE, **options):
    key = SITES["c"].key
    return replace(SITES["c"], certificate=authority.issue(signing_request(key, "c"), "c", role, **options))


@pytest.mark.parametrize(
    "forged",
    [
        lambda: side(AUTHORITY.enrol("c", Role.SITE)).offer,
        lambda: side(reissued(Authority.create("test"))).offer,
        lambda: side(reissued(AUTHORITY, Role.COORDINATOR)).offer,
        lambda: side(reissued(AUTHORITY, lifetime=timedelta(minutes=-1))).offer,
        lambda: side(SITES["c"], run=b"other").offer,
        lambda: replace(side(SITES["c"]).offer, body=bytes(range(64))),
        lambda: replace(side(SITES["c"]).offer, certificate=b"junk"),
    ],
    ids=["invented-peer", "other-authority", "wrong-role", "expired", "other-run", "swapped", "junk"],
)
def test_an_offer_that_is_not_the_members_own_is_refused(forged):
    dealer = side(SITES["a"])
    with refused(Code.UNTRUSTED_SIGNER):
        dealer.deal([dealer.offer, side(SITES["b"]).offer, forged()])


def test_every_member_must_offer_exactly_once():
    a, b, c = map(side, SITES.values())
    for offers in ([a.offer, b.offer], [a.offer, b.offer, b.offer], [side(SITES["a"]).offer, b.offer, c.offer]):
        with refused(Code.BAD_ROSTER):
            a.deal(offers)


def test_a_share_serves_one_member_and_one_set_of_offers():
    a, b, c = map(side, SITES.values())
    offers = [a.offer, b.offer, c.offer]
    shares = a.deal(offers)
    with refused(Code.UNTRUSTED_SIGNER):
        b.join(offers, shares["c"])
    with refused(Code.UNTRUSTED_SIGNER):
        b.join([a.offer, b.offer, side(SITES["c"]).offer], shares["b"])
    of_b, of_c = b.join(offers, shares["b"]), c.join(offers, shares["c"])
    assert of_b.peer_secrets["c"] == of_c.peer_secrets["b"] != of_b.peer_secrets["a"]
    assert of_b.group_secret not in shares["b"].body


def test_sites_that_were_dealt_different_secrets_share_no_mask():
    """Otherwise a dishonest dealer could solve the total's check words for one site's vector."""
    a, b, c = map(side, SITES.values())
    offers = [a.offer, b.offer, c.offer]
    of_b, of_c = b.join(offers, a.deal(offers)["b"]), c.join(offers, a.deal(offers)["c"])
    assert of_b.peer_secrets["c"] != of_c.peer_secrets["b"]


def test_the_authority_cannot_promote_a_trusted_site():
    promoted = sign(reissued(AUTHORITY, Role.COORDINATOR), b"topic", b"")
    with refused(Code.UNTRUSTED_SIGNER):
        TRUST.signer(promoted, b"topic", Role.COORDINATOR)


def test_an_offer_replayed_from_an_earlier_epoch_is_refused_by_its_own_site():
    earlier = side(SITES["c"]).offer
    a, b, c = map(side, SITES.values())
    offers = [a.offer, b.offer, earlier]
    with refused(Code.BAD_ROSTER):
        c.join(offers, a.deal(offers)["c"])


def test_a_revoked_member_is_refused_though_its_fingerprint_was_accepted():
    trust = replace(TRUST, revoked=[SITES["c"].member.fingerprint])
    with refused(Code.UNTRUSTED_SIGNER):
        trust.signer(sign(SITES["c"], b"topic", b""), b"topic", Role.SITE)
