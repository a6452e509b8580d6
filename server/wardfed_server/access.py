"""Who is calling. The answer comes from the TLS certificate, never from a message."""

import grpc
from cryptography import x509

from wardfed.identity.certificates import Member, Role


def caller(context: grpc.ServicerContext, role: Role) -> Member:
    """Ends the call unless the caller has this role. TLS has already checked the issuer and the dates."""
    try:
        (certificate,) = context.auth_context()["x509_pem_cert"]
        member = Member.of(x509.load_pem_x509_certificate(bytes(certificate)))
    except (KeyError, ValueError):
        context.abort(grpc.StatusCode.UNAUTHENTICATED, "the certificate is not a consortium member's")
    if member.role != role:
        context.abort(grpc.StatusCode.PERMISSION_DENIED, f"this call is for a {role}, not a {member.role}")
    return member
