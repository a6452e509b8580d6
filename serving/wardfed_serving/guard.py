"""What every request passes first: who may ask, how many at once, and what is logged and counted."""

import base64
import hashlib
import hmac
import logging
import re
import time
import traceback
from contextlib import suppress
from http import HTTPStatus

from polars.exceptions import PanicException
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import ClientDisconnect
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from wardfed_proto.endpoints import is_loopback
from wardfed_proto.logs import about
from wardfed_serving.metrics import ANSWERS
from wardfed_serving.refusal import Refused

HEALTH, PAGE = "/health", "/"
MOST_AT_ONCE = 32  # Each may hold a whole body.
_HEADERS = {"cache-control": "no-store", "x-content-type-options": "nosniff"}  # Unless the answer has its own.
_SIGN_IN = {"WWW-Authenticate": 'Basic realm="wardfed"'}


class Guard:
    """ASGI middleware that checks the token or the origin, limits concurrent requests, and logs no patient data."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token, self._under_way = app, token and _digest(token), 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Answers one request, by refusing it or passing it on, and counts the response."""
        started, status = time.perf_counter(), 0

        async def sending(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status, headers = int(message["status"]), MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        self._under_way += 1
        try:
            await (self._refusal(scope) or self._app)(scope, receive, sending)
        except ClientDisconnect:
            return
        except (Exception, PanicException) as error:
            # Only where it happened: an exception's message may quote the record.
            logging.error("%s at:\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
            if not status:
                await Refused("The service has a fault, which its log shows.", 500).response()(scope, receive, sending)
        finally:
            self._under_way -= 1
        ANSWERS.labels(status).inc()
        if scope["method"] == "POST" or status >= HTTPStatus.BAD_REQUEST:
            # The route's pattern, since the caller's own path and query may name a patient.
            route, milliseconds = getattr(scope.get("route"), "path", "-"), round(1e3 * (time.perf_counter() - started))
            with about(route=route, status=status, milliseconds=milliseconds):
                logging.info("Answered %s with %d", route, status)

    def _refusal(self, scope: Scope) -> ASGIApp | None:
        headers = Headers(scope=scope)
        if self._token:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            # A browser can send a token only as a password. It repeats that unasked, so it opens only the page.
            is_page = scope["path"] == PAGE
            token = {"bearer": given.strip(), "basic": _password(given) if is_page else ""}.get(scheme.lower(), "")
            if not hmac.compare_digest(_digest(token), self._token) and scope["path"] != HEALTH:
                if is_page:
                    return PlainTextResponse("Sign in with any name, and the token as the password.", 401, _SIGN_IN)
                return Refused("Send the token, as the header `Authorization: Bearer TOKEN`.", 401).response()
        elif not _names_loopback(headers.get("host", "")):
            # A web page can point its own name at 127.0.0.1, but the browser still sends that name.
            return Refused("Without a token, this service answers only as localhost or 127.0.0.1.", 421).response()
        elif "origin" in headers and headers["origin"].partition("://")[2] != headers["host"]:
            return Refused("Without a token, this service answers no other site's web page.", 403).response()
        if self._under_way > MOST_AT_ONCE and scope["path"] != HEALTH:
            return Refused(f"There are {MOST_AT_ONCE} requests under way. Try again.", 503).response()
        return None


def _password(credentials: str) -> str:
    with suppress(ValueError):
        return base64.b64decode(credentials).decode("latin-1").partition(":")[2].strip()
    return ""


def _names_loopback(host: str) -> bool:
    with suppress(ValueError):
        return is_loopback(re.sub(r"(:\d+)?$", ":1", host.lower(), count=1))
    return False


def _digest(token: str) -> bytes:
    """Hashes a token, so that not even its length shows in the time that a comparison takes."""
    return hashlib.sha256(token.encode()).digest()
