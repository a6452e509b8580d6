"""The gate that every call passes before its request is read: version, role, revocation and rate."""

from __future__ import annotations

import re
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import grpc
from cryptography import x509

from wardfed.identity.certificates import CERTIFICATE_ERRORS, Member, Role
from wardfed.rates import RateLimit
from wardfed_proto.endpoints import PROTOCOL_VERSION, USER_AGENT
from wardfed_server.membership import Membership

if TYPE_CHECKING:
    Handler = grpc.RpcMethodHandler[Any, Any]

CALLS_PER_SECOND, CALLS_IN_A_BURST = 20, 100
MOST_OPEN_CALLS = {Role.SITE: 4, Role.COORDINATOR: 32}
_ROLE_BY_SERVICE = {"wardfed.v1.Sites": Role.SITE, "wardfed.v1.Control": Role.COORDINATOR}


def certificate_of(context: grpc.ServicerContext) -> x509.Certificate:
    """Who is calling. The answer comes from TLS, never from a message."""
    (certificate,) = context.auth_context()["x509_pem_cert"]
    return x509.load_pem_x509_certificate(bytes(certificate))


class Gate(grpc.ServerInterceptor):
    def __init__(self, membership: Membership) -> None:
        self._membership = membership
        self._lock = threading.Lock()
        self._rates = defaultdict[str, RateLimit](lambda: RateLimit(CALLS_PER_SECOND, CALLS_IN_A_BURST))
        self._open_calls: Counter[str] = Counter()

    def intercept_service(
        self, continuation: Callable[[grpc.HandlerCallDetails], Handler | None], details: grpc.HandlerCallDetails
    ) -> Handler:
        """Every method is served as a stream, since gRPC would read a lone request before any check could run."""
        handler = continuation(details)

        def guarded(requests: Iterator[Any], context: grpc.ServicerContext) -> Iterator[Any]:
            _check_version(context)
            if handler is None:
                context.abort(grpc.StatusCode.UNIMPLEMENTED, "there is no such call")
            with self._admitted(_ROLE_BY_SERVICE[details.method.split("/")[1]], context):
                request = requests if handler.request_streaming else next(requests, None)
                if request is None:
                    context.abort(grpc.StatusCode.INVALID_ARGUMENT, "the call has no request")
                method: Any = handler.unary_unary or handler.unary_stream or handler.stream_stream
                yield from method(request, context) if handler.response_streaming else [method(request, context)]

        codecs = (handler.request_deserializer, handler.response_serializer) if handler else ()
        return grpc.stream_stream_rpc_method_handler(guarded, *codecs)

    @contextmanager
    def _admitted(self, role: Role, context: grpc.ServicerContext) -> Iterator[None]:
        try:
            certificate = certificate_of(context)
            member = Member.of(certificate)
        except CERTIFICATE_ERRORS:
            context.abort(grpc.StatusCode.UNAUTHENTICATED, "the certificate is not a consortium member's")
        if objection := self._membership.objection_to(certificate):
            context.abort(grpc.StatusCode.UNAUTHENTICATED, objection)
        if member.role != role:
            context.abort(grpc.StatusCode.PERMISSION_DENIED, f"this call is for a {role}, not a {member.role}")
        with self._lock:
            if not self._rates[member.name].allows_one_more():
                context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, f"the limit is {CALLS_PER_SECOND} calls a second")
            if self._open_calls[member.name] >= MOST_OPEN_CALLS[role]:
                context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, f"the limit is {MOST_OPEN_CALLS[role]} open calls")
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
        context.abort(
            grpc.StatusCode.FAILED_PRECONDITION,
            f"the aggregator speaks protocol version {PROTOCOL_VERSION} and the caller version {version}. "
            "Install the same wardfed release on both",
        )
