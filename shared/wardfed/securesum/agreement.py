"""How sites reach an epoch's secrets through an aggregator that they do not trust.

Each site signs fresh X25519 keys. Each pair derives a mask secret from them, and the first member by
name deals the CKKS key to all by signed HPKE.
"""

import secrets
from collections.abc import Sequence

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from wardfed.digests import digest_of
from wardfed.errors import Code, Refusal
from wardfed.identity.certificates import Identity, Role
from wardfed.identity.sealing import seal, unseal
from wardfed.identity.signatures import Signed, Trust, sign
from wardfed.securesum.cipher import WordCipher, new_secret_key
from wardfed.securesum.epoch import EpochKeys

_KEY_BYTES = 32


class KeyAgreement:
    """One site's side of one epoch. Its own new keys, which it must find among the offers, keep the epoch fresh."""

    def __init__(self, identity: Identity, trust: Trust, members: Sequence[str], run: bytes) -> None:
        self._identity = identity
        self._trust = trust
        self._members = sorted(members)
        self._topic = digest_of("key offer", run)
        self._masking_key = X25519PrivateKey.generate()
        self._sealing_key = X25519PrivateKey.generate()
        public = (key.public_key().public_bytes_raw() for key in (self._masking_key, self._sealing_key))
        self.offer = sign(identity, self._topic, b"".join(public))

    def deal(self, offers: Sequence[Signed]) -> dict[str, Signed]:
        """Returns a new CKKS key and group secret, sealed for each member. Only the first member by name may deal."""
        if self._identity.name != self._members[0]:
            raise Refusal(Code.OUT_OF_ORDER)
        public_keys, epoch_digest = self._verified(offers)
        dealt = secrets.token_bytes(_KEY_BYTES) + new_secret_key()
        shares = {}
        for member, keys in public_keys.items():
            topic = digest_of("key share", epoch_digest, member)
            recipient = X25519PublicKey.from_public_bytes(keys[_KEY_BYTES:])
            shares[member] = sign(self._identity, topic, seal(dealt, recipient, topic))
        return shares

    def join(self, offers: Sequence[Signed], share: Signed) -> EpochKeys:
        """Verifies every member's offer and the dealer's share for this site, and returns the epoch's keys."""
        site = self._identity.name
        public_keys, epoch_digest = self._verified(offers)
        topic = digest_of("key share", epoch_digest, site)
        if self._trust.signer(share, topic, Role.SITE).name != self._members[0]:
            raise Refusal(Code.UNTRUSTED_SIGNER)
        dealt = unseal(share.body, self._sealing_key, topic)
        # Masks must cancel only between sites that were dealt the same. Under unlike check keys, the
        # check words of the total would be equations in one site's vector.
        shared = digest_of("pair", epoch_digest, dealt)
        peer_secrets = {
            peer: self._pair_secret(keys[:_KEY_BYTES], digest_of(shared, *sorted([site, peer])))
            for peer, keys in public_keys.items()
            if peer != site
        }
        return EpochKeys(site, epoch_digest, WordCipher(dealt[_KEY_BYTES:]), dealt[:_KEY_BYTES], peer_secrets)

    def _verified(self, offers: Sequence[Signed]) -> tuple[dict[str, bytes], bytes]:
        """Returns each member's public keys, and a digest of them all that names the epoch."""
        if len(offers) != len(self._members):
            raise Refusal(Code.BAD_ROSTER)
        keys = {self._trust.signer(offer, self._topic, Role.SITE).name: offer.body for offer in offers}
        if sorted(keys) != self._members or keys[self._identity.name] != self.offer.body:
            raise Refusal(Code.BAD_ROSTER)
        if any(len(pair) != 2 * _KEY_BYTES for pair in keys.values()):
            raise Refusal(Code.MALFORMED_MESSAGE)
        return keys, digest_of("epoch", self._topic, *(keys[member] for member in self._members))

    def _pair_secret(self, peer_key: bytes, label: bytes) -> bytes:
        try:
            shared = self._masking_key.exchange(X25519PublicKey.from_public_bytes(peer_key))
        except ValueError:  # A point of low order, which would make the secret public.
            raise Refusal(Code.MALFORMED_MESSAGE) from None
        return HKDF(SHA256(), _KEY_BYTES, salt=None, info=label).derive(shared)
