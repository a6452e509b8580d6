"""Where the service listens, and what it needs there. All of it is checked before any model is loaded."""

import os
import re
import socket
import ssl
from dataclasses import dataclass
from pathlib import Path

from wardfed.errors import UserError
from wardfed.files import decode_text, read_limited
from wardfed.limits import MOST_SETTINGS_BYTES
from wardfed_proto.endpoints import is_loopback

TOKEN_VARIABLE = "WARDFED_SERVE_TOKEN"
_TOKEN = re.compile(r"[!-~]{16,1000}")
_MAKE_ONE = "Make one with `openssl rand -hex 32`."


@dataclass(frozen=True, repr=False)
class Listener:
    """A bound socket, with the token and the TLS files that go with it."""

    socket: socket.socket
    url: str
    token: str | None
    certificate: Path | None
    key: Path | None
    is_exposed: bool  # Records would cross a network in the clear.

    @classmethod
    def at(
        cls, host: str, port: int, token_file: Path | None, certificate: Path | None, key: Path | None
    ) -> "Listener":
        """Checks the token and the TLS files, and binds the address. Beyond loopback, a token is required."""
        host, token = host.strip("[]"), _token(token_file)
        written = f"[{host}]" if ":" in host else host
        try:
            is_local = is_loopback(f"{written}:1")
        except ValueError:
            raise UserError(f"{host!r} is not a host name or an IP address. Give the port with --port.") from None
        if not (token or is_local):
            raise UserError(
                f"Listening on {host} needs a token, in {TOKEN_VARIABLE} or in the file named by --token-file. "
                + _MAKE_ONE
            )
        _check_tls(certificate, key)
        bound = _bound(host, port)
        url = f"{'https' if certificate else 'http'}://{written}:{bound.getsockname()[1]}"
        return cls(bound, url, token, certificate, key, is_exposed=not (is_local or certificate))


def _token(file: Path | None) -> str | None:
    text = decode_text(read_limited(file, MOST_SETTINGS_BYTES), str(file)) if file else os.environ.get(TOKEN_VARIABLE)
    if not (text or file):
        return None
    if not _TOKEN.fullmatch(token := (text or "").strip()):
        source = file or TOKEN_VARIABLE
        raise UserError(f"The token in {source} must be 16 to 1,000 ASCII characters without spaces. {_MAKE_ONE}")
    return token


def _check_tls(certificate: Path | None, key: Path | None) -> None:
    if not (certificate or key):
        return
    if not (certificate and key):
        raise UserError("TLS needs both --tls-certificate and --tls-key.")
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
    except OSError:
        raise UserError(f"{certificate} and {key} must be a certificate and its unencrypted key, in PEM.") from None


def _bound(host: str, port: int) -> socket.socket:
    try:
        bound = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        raise UserError(f"Cannot listen on {host}, port {port}: {cause}. Choose another --host or --port.") from None
    # Or an answer's body would wait some 40 ms for its header to be acknowledged.
    bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return bound
