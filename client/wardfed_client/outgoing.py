"""The one way out. An answer leaves only once the audit log has it, and a failure only as a fixed code."""

import hashlib
import logging
import re
import traceback
from collections.abc import Callable
from contextlib import suppress

from wardfed.errors import CannotWrite, Code, Refusal, UserError
from wardfed.rates import RateLimit
from wardfed_client import metrics
from wardfed_client.ledger.entries import Sent
from wardfed_client.ledger.journal import Unsound
from wardfed_client.site import Site
from wardfed_proto import calls, logs
from wardfed_proto.calls import Call, Reply, Request

log = logging.getLogger(__name__)

# The aggregator must not be able to fill the disk. The plan and the epochs bound the answers of a round.
_OF_A_ROUND = (calls.CONTRIBUTE, calls.OPEN)
ANSWERS_PER_SECOND, ANSWERS_IN_A_BURST = 1, 2000
_WARNINGS_PER_SECOND, _WARNINGS_IN_A_BURST = 0.1, 100


class Outgoing:
    """Answers a site's calls within a rate limit, and records each answer in the ledger before it leaves."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._rate = RateLimit(ANSWERS_PER_SECOND, ANSWERS_IN_A_BURST)
        self._warnings = RateLimit(_WARNINGS_PER_SECOND, _WARNINGS_IN_A_BURST)
        self._recorded_codes: set[tuple[str, str, Code | None]] = set()
        self._last_complaint = ("", "")

    def answer(self, call: Call[Request, Reply], handler: Callable[[Request], Reply], body: bytes) -> bytes | Code:
        """Runs `handler` on the request in `body`, and returns the serialised reply, or the code for any failure."""
        run = ""
        try:
            if call not in _OF_A_ROUND and not self._rate.has_room():
                raise Refusal(Code.TOO_MANY_CALLS)
            request = calls.parse(call.request, body)
            if re.fullmatch(calls.RUN_NAME_PATTERN, run := request.run):
                logs.note(run=run)
            reply = handler(request).SerializeToString()
            self._record(call, run, reply, None)
        except Exception as error:
            code = self._code_for(error, call, run)
        else:
            metrics.UPLOADS.inc(call == calls.CONTRIBUTE)
            return reply
        metrics.REFUSALS.labels(code.name.lower()).inc()
        with suppress(UserError, OSError):  # The code must get out even when the ledger is the fault.
            self._record(call, run, b"", code)
            if code.is_final:
                self._site.tidy()
        return code

    def _record(self, call: Call[Request, Reply], run: str, reply: bytes, code: Code | None) -> None:
        """An answer without content is recorded the first time only, since the aggregator keeps asking."""
        ledger = self._site.folder.ledger
        with ledger.held() as ledger_state:
            account = ledger_state.accounts.get(run)
            if reply and account and (veto := ledger_state.veto(account)):
                raise Refusal(veto)
            key = call.message_type, run if account else "", code
            if reply or key not in self._recorded_codes:
                digest, name = hashlib.sha256(reply).hexdigest(), code.name if code else None
                ledger.append(Sent(run=key[1], answer_to=call.name, refusal=name, size=len(reply), sha256=digest))
                self._recorded_codes.add(key)
                if call not in _OF_A_ROUND:
                    self._rate.take()

    def _code_for(self, error: Exception, call: Call[Request, Reply], run: str) -> Code:
        if isinstance(error, Refusal):
            code, cause = error.code, str(error)
        elif isinstance(error, Unsound):
            code, cause = Code.LEDGER_UNSOUND, str(error)
        elif isinstance(error, CannotWrite):
            code, cause = Code.CANNOT_STORE, str(error)
        elif isinstance(error, UserError):
            code, cause = Code.SITE_FAULT, str(error)
        else:
            # An exception's text can quote patient data, and logs get shipped. Its kind and place cannot.
            code = Code.SITE_FAULT
            cause = f"{type(error).__name__} at\n{''.join(traceback.format_tb(error.__traceback__))}"
            self._site.faulted.add(run)
        is_news = code != Code.AWAITING_APPROVAL and (call.name, cause) != self._last_complaint
        if is_news and self._warnings.allows_one_more():
            log.warning("Refused %s: %s", call.name, cause)
        self._last_complaint = call.name, cause
        return code
