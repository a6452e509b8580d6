"""Opening ports and dialling them. The consortium's port always has mutual TLS; there is no other way here."""

import ipaddress
import logging
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Annotated

import grpc
from pydantic import AfterValidator

from wardfed.errors import UserError
from wardfed.identity.certificates import Identity
from wardfed.terminal.printing import escape_terminal

PROTOCOL_VERSION = 1
USER_AGENT = "wardfed-protocol/"  # With the version, this goes with every call.
OWN_PORT = ("grpc.so_reuseport", 0)  # By default a second server would silently share a busy port.

# It logs a traceback for each malformed message, whose sender is told the cause anyway.
logging.getLogger("grpc._common").setLevel(logging.CRITICAL)

# Pings keep a stream alive through proxies while a site trains, and soon reveal a peer that has rebooted.
_KEEPALIVE = [
    ("grpc.keepalive_time_ms", 2_000),
    ("grpc.keepalive_timeout_ms", 40_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
]


def host_and_port(address: str) -> tuple[str, int]:
    """Splits HOST:PORT, and takes the brackets off an IPv6 host. Raises ValueError for anything else."""
    host, _, port = address.rpartition(":")
    if not (re.fullmatch(r"[A-Za-z0-9._-]+|\[[0-9A-Fa-f:.]+\]", host) and port.isdecimal() and 0 < int(port) < 2**16):
        raise ValueError("an address is HOST:PORT, with a port from 1 to 65535")
    return host.strip("[]"), int(port)


def _checked(address: str) -> str:
    host_and_port(address)
    return address


Address = Annotated[str, AfterValidator(_checked)]


def dial(address: str, identity: Identity, proxy: str | None = None) -> grpc.Channel:
    """Returns a channel to `address` with mutual TLS, which connects when it is first used.

    Without `proxy`, gRPC takes an HTTP CONNECT proxy from the usual environment variables.
    """
    credentials = grpc.ssl_channel_credentials(identity.authority_pem, identity.key_pem, identity.certificate_pem)
    options = [
        *_KEEPALIVE,
        ("grpc.initial_reconnect_backoff_ms", 100),
        ("grpc.max_reconnect_backoff_ms", 2000),
        ("grpc.primary_user_agent", f"{USER_AGENT}{PROTOCOL_VERSION}"),
        ("grpc.http_proxy", proxy) if proxy else ("grpc.enable_http_proxy", int(not is_loopback(address))),
    ]
    return grpc.secure_channel(address, credentials, options)


def listen(
    address: str, identity: Identity, most_calls: int, gate: grpc.ServerInterceptor, window_kib: int
) -> grpc.Server:
    """Returns a server with mutual TLS that is bound to `address`, and has not been started.

    Every call passes through `gate`. `window_kib` limits how much of a stream is taken in ahead of its reader.
    """
    # Left to itself, gRPC takes in megabytes of each stream ahead of the reader.
    window = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1024 * window_kib)]
    options = [*_KEEPALIVE, *window, ("grpc.http2.min_ping_interval_without_data_ms", 500), OWN_PORT]
    server = grpc.server(
        ThreadPoolExecutor(most_calls), interceptors=[gate], options=options, maximum_concurrent_rpcs=most_calls
    )
    credentials = grpc.ssl_server_credentials(
        [(identity.key_pem, identity.certificate_pem)], identity.authority_pem, require_client_auth=True
    )
    with binding(address):
        server.add_secure_port(address, credentials)
    return server


@contextmanager
def binding(address: str) -> Iterator[None]:
    """Turns gRPC's failure to bind `address` inside the block into an error that names the fix."""
    try:
        yield
    except RuntimeError:
        raise UserError(
            f"Cannot listen on {address}: the port is in use, or the address is not this machine's. "
            "Stop what holds the port, or choose another."
        ) from None


def remote_text(text: str | None) -> str:
    """Returns the start of another party's text, made safe for a log line or a terminal."""
    return escape_terminal((text or "")[:1000])


def is_loopback(address: str) -> bool:
    """Says whether HOST:PORT names this machine's loopback interface. No name is looked up."""
    host, _ = host_and_port(address)
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def version_mismatch(callers: object, callee: str) -> str:
    """Returns the message for a caller whose protocol version, `callers`, is not that of the `callee`."""
    return (
        f"the {callee} speaks protocol version {PROTOCOL_VERSION} and the caller version {callers}. "
        "Install the same wardfed release on both"
    )
