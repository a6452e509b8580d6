"""The gate that every call passes before its request is read: version, role, revocation and rate."""

from __future__ import annotations

import re
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NoReturn

import grpc
from cryptography import x509

from wardfed.identity.certificates import CERTIFICATE_ERRORS, Member, Role
from wardfed.rates import RateLimit
from wardfed_proto.endpoints import PROTOCOL_VERSION, USER_AGENT, version_mismatch
from wardfed_server import metrics
from wardfed_server.transport.membership import Membership

if TYPE_CHECKING:
    Handler = grpc.RpcMethodHandler[Any, Any]

CALLS_PER_SECOND, CALLS_IN_A_BURST = 20, 100
MOST_OPEN_CALLS = {Role.SITE: 4, Role.COORDINATOR: 32, Role.AGGREGATOR: 4}
_HEALTH = "grpc.health.v1.Health"
_ROLES_BY_SERVICE = {
    "wardfed.v1.Sites": [Role.SITE],
    "wardfed.v1.Control": [Role.COORDINATOR],
    _HEALTH: list(Role),
}


def certificate_of(context: grpc.ServicerContext) -> x509.Certificate:
    """Returns the caller's certificate. It comes from TLS, never from a message."""
    (certificate,) = context.auth_context()["x509_pem_cert"]
    return x509.load_pem_x509_certificate(bytes(certificate))


class Gate(grpc.ServerInterceptor):
    """Turns away a call with the wrong version or role, a revoked or expired certificate, or too high a rate."""

    def __init__(self, membership: Membership) -> None:
        self._membership = membership
        self._lock = threading.Lock()
        self._rates = defaultdict[str, RateLimit](lambda: RateLimit(CALLS_PER_SECOND, CALLS_IN_A_BURST))
        self._open_calls: Counter[str] = Counter()

    def intercept_service(
        self, continuation: Callable[[grpc.HandlerCallDetails], Handler | None], details: grpc.HandlerCallDetails
    ) -> Handler:
        """Returns the call's handler, wrapped in the checks.

        Every method is served as a stream, since gRPC would read a lone request before any check could run.
        """
        handler, service = continuation(details), details.method.rpartition("/")[0].lstrip("/")

        def guarded(requests: Iterator[Any], context: grpc.ServicerContext) -> Iterator[Any]:
            if service != _HEALTH:
                _check_version(context)
            if handler is None:
                context.abort(grpc.StatusCode.UNIMPLEMENTED, "there is no such call")
            with self._admitted(_ROLES_BY_SERVICE[service], context):
                request = requests if handler.request_streaming else next(requests, None)
                if request is None:
                    context.abort(grpc.StatusCode.INVALID_ARGUMENT, "the call has no request")
                method: Any = handler.unary_unary or handler.unary_stream or handler.stream_stream
                yield from method(request, context) if handler.response_streaming else [method(request, context)]

        codecs = (handler.request_deserializer, handler.response_serializer) if handler else ()
        return grpc.stream_stream_rpc_method_handler(guarded, *codecs)

    @contextmanager
    def _admitted(self, roles: list[Role], context: grpc.ServicerContext) -> Iterator[None]:
        try:
            certificate = certificate_of(context)
            member = Member.of(certificate)
        except CERTIFICATE_ERRORS:
            _reject(context, grpc.StatusCode.UNAUTHENTICATED, "the certificate is not a consortium member's")
        if objection := self._membership.objection_to(certificate):
            _reject(context, grpc.StatusCode.UNAUTHENTICATED, objection)
        if member.role not in roles:
            _reject(context, grpc.StatusCode.PERMISSION_DENIED, f"this call is for a {roles[0]}, not a {member.role}")
        with self._lock:
            if not self._rates[member.name].allows_one_more():
                _reject(context, grpc.StatusCode.RESOURCE_EXHAUSTED, f"the limit is {CALLS_PER_SECOND} calls a second")
            if self._open_calls[member.name] >= (most := MOST_OPEN_CALLS[member.role]):
                _reject(context, grpc.StatusCode.RESOURCE_EXHAUSTED, f"the limit is {most} open calls")
            self._open_calls[member.name] += 1
        try:
            yield
        finally:
            with self._lock:
                self._open_calls[member.name] -= 1


def _check_version(context: grpc.ServicerContext) -> None:
    agent = next((str(value) for key, value in context.invocation_metadata() if key == "user-agent"), "")
    version = found[1] if (found := re.match(rf"{USER_AGENT}(\d{{1,6}})\b", agent)) else "unknown"
    if version != str(PROTOCOL_VERSION):
        _reject(context, grpc.StatusCode.FAILED_PRECONDITION, version_mismatch(version, "aggregator"))


def _reject(context: grpc.ServicerContext, status: grpc.StatusCode, reason: str) -> NoReturn:
    metrics.REJECTED_CALLS.labels(status.name.lower()).inc()
    context.abort(status, reason)
