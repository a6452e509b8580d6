"""The three ways in which wardfed says no."""

from enum import IntEnum


class UserError(Exception):
    """A mistake in what the user gave. The message names the cause and the fix, and stays local."""


class RunFailed(Exception):
    """A run ended without a model."""


class Code(IntEnum):
    """All that a site ever tells others about a failure. The numbers are part of the protocol."""

    SITE_FAULT = 1
    MALFORMED_MESSAGE = 2
    UNTRUSTED_SIGNER = 3
    STUDY_NOT_APPROVED = 4
    INVALID_STUDY = 5
    OVER_BUDGET = 6
    REPEATED_RUN = 7
    OUT_OF_ORDER = 8
    BAD_ROSTER = 9
    FAILED_CHECK = 10
    SITE_LOST = 11

    @property
    def meaning(self) -> str:
        return _MEANINGS[self]


_MEANINGS = {
    Code.SITE_FAULT: "it had a local fault, which its own log shows",
    Code.MALFORMED_MESSAGE: "a message was malformed or too large",
    Code.UNTRUSTED_SIGNER: "a signature was wrong or came from someone whom it does not trust",
    Code.STUDY_NOT_APPROVED: "it has not approved this study",
    Code.INVALID_STUDY: "the study is not one that it can run",
    Code.OVER_BUDGET: "the study costs more than its privacy budget has left",
    Code.REPEATED_RUN: "it has taken part in this run before",
    Code.OUT_OF_ORDER: "a message was repeated or out of order",
    Code.BAD_ROSTER: "the roster is not the study's",
    Code.FAILED_CHECK: "the encrypted sum failed its checks on opening",
    Code.SITE_LOST: "its connection ended",
}


class Refusal(Exception):
    """A party declines a protocol step. It carries a fixed code and no free text."""

    def __init__(self, code: Code) -> None:
        super().__init__(f"{code.name}: {code.meaning}")
        self.code = code
