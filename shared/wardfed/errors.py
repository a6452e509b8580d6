"""The ways in which wardfed says no."""

from enum import IntEnum


class UserError(Exception):
    """A mistake in what the user gave. The message names the cause and the fix, and stays local."""


class CannotWrite(UserError):
    """The disk is full, or the path is not ours to write."""


class RunFailed(Exception):
    """A run ended without a model."""


class Code(IntEnum):
    """All that others are ever told about a site's failure. The numbers are part of the protocol.

    From 100 up, asking again would not help: the site is out of the run.
    """

    SITE_FAULT = 1
    MALFORMED_MESSAGE = 2
    UNTRUSTED_SIGNER = 3
    UNTRUSTED_MEMBER = 4
    AWAITING_APPROVAL = 5
    UNKNOWN_RUN = 6
    OUT_OF_ORDER = 7
    BAD_ROSTER = 8
    FAILED_CHECK = 9
    SITE_LOST = 10
    TOO_SLOW = 11
    CANNOT_STORE = 12
    LEDGER_UNSOUND = 13
    TOO_MANY_CALLS = 14
    NOT_TRUSTED = 15
    NETWORK_NOT_ALLOWED = 16
    NETWORK_NOT_INSTALLED = 17

    DECLINED = 100
    WITHDRAWN = 101
    REVOKED = 102
    INVALID_STUDY = 103
    REPEATED_RUN = 104
    OVER_BUDGET = 105
    OVER_RUN_LIMIT = 106
    TOO_FEW_SITES = 107
    TOO_FEW_COLLUDERS = 108
    UNIT_NOT_ALLOWED = 109
    MODEL_TOO_LARGE = 110
    RUN_FILES_LOST = 111
    TOO_MANY_FAILED_CHECKS = 112
    TOO_MANY_FEATURES = 113

    @property
    def is_final(self) -> bool:
        """Whether the site is out of the run."""
        return self >= Code.DECLINED

    @property
    def explained(self) -> str:
        """The code's meaning in words, followed by its name."""
        return f"{_MEANINGS[self]} ({self.name})"


_MEANINGS = {
    Code.SITE_FAULT: "it had a local fault, which its own log shows",
    Code.MALFORMED_MESSAGE: "a message was malformed or too large",
    Code.UNTRUSTED_SIGNER: "a signature was wrong or came from someone whom it does not trust",
    Code.UNTRUSTED_MEMBER: "it has not accepted the fingerprint of every site in the study",
    Code.AWAITING_APPROVAL: "it has not approved this study yet",
    Code.UNKNOWN_RUN: "it has not been sent this run's proposal",
    Code.OUT_OF_ORDER: "a message was repeated or out of order",
    Code.BAD_ROSTER: "the roster is too small, is not the one agreed, or has changed too often",
    Code.FAILED_CHECK: "the encrypted sum failed its checks on opening",
    Code.SITE_LOST: "it is not connected",
    Code.TOO_SLOW: "it did not answer within the deadline",
    Code.CANNOT_STORE: "it cannot write to its disk",
    Code.LEDGER_UNSOUND: "its ledger must be reconciled",
    Code.TOO_MANY_CALLS: "it was called too often",
    Code.NOT_TRUSTED: "other sites on the roster have not accepted its fingerprint",
    Code.NETWORK_NOT_ALLOWED: "policy.networks in its site.toml does not list the study's network",
    Code.NETWORK_NOT_INSTALLED: "it does not have the study's network installed in the pinned version",
    Code.DECLINED: "it declined the study",
    Code.WITHDRAWN: "it withdrew from the study",
    Code.REVOKED: "its certificate was revoked",
    Code.INVALID_STUDY: "the study is not one that it can run",
    Code.REPEATED_RUN: "a run of this name has ended there, or is of another study",
    Code.OVER_BUDGET: "the study costs more than its privacy budget has left",
    Code.OVER_RUN_LIMIT: "the study costs more ε or δ than it allows for one run",
    Code.TOO_FEW_SITES: "its policy asks for a larger least roster",
    Code.TOO_FEW_COLLUDERS: "its policy asks for protection against more colluders",
    Code.UNIT_NOT_ALLOWED: "policy.units in its site.toml does not list the study's privacy unit",
    Code.MODEL_TOO_LARGE: "its policy does not allow so large a model",
    Code.TOO_MANY_FEATURES: "its policy does not allow so many values for each patient",
    Code.RUN_FILES_LOST: "its working files for the run are gone or damaged",
    Code.TOO_MANY_FAILED_CHECKS: "too many sums failed their checks, so the aggregator or a site is altering them",
}


class Refusal(Exception):
    """A party declines a protocol step. Others are told only its fixed code. `advice` is for the party's own log."""

    def __init__(self, code: Code, advice: str = "") -> None:
        super().__init__(f"{code.explained}. {advice}" if advice else code.explained)
        self.code = code
