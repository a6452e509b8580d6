"""A site's secrets for one key epoch, and what it does with them. They are never stored."""

import hmac
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from wardfed.digests import digest_of
from wardfed.errors import Code, Refusal
from wardfed.securesum.checks import block_count, verified, with_checks
from wardfed.securesum.cipher import WordCipher
from wardfed.securesum.masks import masked
from wardfed.securesum.view import View


@dataclass(frozen=True)
class EpochKeys:
    """What one site holds after a key agreement: the CKKS key, the group's secret and a secret with each peer."""

    site: str
    epoch_digest: bytes
    cipher: WordCipher = field(repr=False)
    group_secret: bytes = field(repr=False)
    peer_secrets: dict[str, bytes] = field(repr=False)

    @property
    def roster(self) -> tuple[str, ...]:
        """The names of all sites in this epoch, in order."""
        return tuple(sorted([self.site, *self.peer_secrets]))

    def seal(self, values: NDArray[np.int32], view: View) -> list[bytes]:
        """Returns a site's upload: its values with checks and masks added, encrypted.

        Two different vectors must never be sealed under one view.
        """
        peers = set(view.roster) - {self.site}
        if not peers or len(peers) != len(view.roster) - 1 or not peers <= self.peer_secrets.keys():
            raise Refusal(Code.BAD_ROSTER)
        view_digest = view.digest(self.epoch_digest)
        blocks = with_checks(values, self._keyed("checks", view_digest), add_offsets=self.site < min(peers))
        secrets = {peer: self.peer_secrets[peer] for peer in peers}
        return self.cipher.encrypt(masked(blocks, self.site, secrets, view_digest))

    def open(self, total: Sequence[bytes], view: View) -> NDArray[np.int32]:
        """Decrypts the sum of the roster's uploads, and returns its values. Raises Refusal if a check fails."""
        if len(total) != block_count(view.length):
            raise Refusal(Code.FAILED_CHECK)
        check_key = self._keyed("checks", view.digest(self.epoch_digest))
        return verified(self.cipher.decrypt(total), check_key, view.length)

    def blind(self, digest: bytes) -> bytes:
        """Returns a keyed form of a digest, which the aggregator can compare across sites but not test guesses on."""
        return self._keyed("state", digest)

    def _keyed(self, purpose: str, content: bytes) -> bytes:
        return hmac.digest(self.group_secret, digest_of(purpose, content), "sha256")
