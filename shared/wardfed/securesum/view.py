"""Everything that the sites must agree on for their masks to cancel."""

from dataclasses import dataclass

from wardfed.digests import digest_of


@dataclass(frozen=True)
class View:
    """One site's account of an attempt at a sum. Its masks and check keys are derived from it."""

    study_digest: bytes
    run: str
    attempt: int
    roster: tuple[str, ...]
    release: str
    state_digest: bytes
    length: int

    def digest(self, epoch: bytes) -> bytes:
        """Returns a digest of all fields, within this key epoch."""
        return digest_of(
            "view",
            epoch,
            self.study_digest,
            self.run,
            self.attempt,
            digest_of(*self.roster),
            self.release,
            self.state_digest,
            self.length,
        )
