"""The standard gRPC health service, on a port without TLS, since probes have no certificate."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc
from grpc_health.v1.health import HealthServicer
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub, add_HealthServicer_to_server

from wardfed.errors import RunFailed, UserError
from wardfed_proto.endpoints import OWN_PORT, binding

LINK = "link"  # A site's link to the aggregator. The service without a name is the process itself.

_MOST_CALLS = 16
_PROBE_SECONDS = 5


class _Servicer(HealthServicer):
    def Watch(self, request: HealthCheckRequest, context: Any, send_response_callback: Any = None) -> Any:
        if request.service not in ("", LINK):  # The library would keep each name for good.
            context.abort(grpc.StatusCode.NOT_FOUND, "there is no such service")
        return super().Watch(request, context, send_response_callback)


class Health:
    """A service's health, which is served at `address` if there is one."""

    def __init__(self, address: str | None) -> None:
        self._servicer = _Servicer()
        if address:
            options = [OWN_PORT, ("grpc.max_receive_message_length", 1024)]
            self._server = grpc.server(
                ThreadPoolExecutor(_MOST_CALLS), options=options, maximum_concurrent_rpcs=_MOST_CALLS
            )
            self.add_to(self._server)
            with binding(address):
                self._server.add_insecure_port(address)
            self._server.start()

    def add_to(self, server: grpc.Server) -> None:
        """Serves the same statuses on another server too."""
        add_HealthServicer_to_server(self._servicer, server)

    def set(self, service: str, serving: bool) -> None:
        """Sets what a probe of the named `service` is told."""
        self._servicer.set(service, HealthCheckResponse.SERVING if serving else HealthCheckResponse.NOT_SERVING)


def probe(address: str | None, service: str = "") -> None:
    """Asks the health port at `address` about a service, and raises RunFailed unless it is up."""
    if address is None:
        raise UserError('No health port is set. Add health = "127.0.0.1:PORT" to the settings, and restart.')
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        try:
            check = HealthStub(channel).Check  # type: ignore[attr-defined]  # The published stubs lack the methods.
            status = check(HealthCheckRequest(service=service), _PROBE_SECONDS).status
        except grpc.RpcError:
            raise RunFailed(f"No answer from {address}: the service is stopped, stuck or still starting.") from None
    if status != HealthCheckResponse.SERVING:
        raise RunFailed(f"The {service or 'service'} is down.")
