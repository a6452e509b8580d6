"""Messages for one recipient (HPKE, RFC 9180)."""

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePrivateKey, EllipticCurvePublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

from wardfed.errors import Code, Refusal


def seal(content: bytes, recipient: X25519PublicKey | EllipticCurvePublicKey, topic: bytes) -> bytes:
    """Encrypts `content` for the recipient, bound to `topic`. An unusable key raises Refusal."""
    try:
        return _suite(recipient).encrypt(content, recipient, topic)
    except ValueError:
        raise Refusal(Code.MALFORMED_MESSAGE) from None


def unseal(sealed: bytes, key: X25519PrivateKey | EllipticCurvePrivateKey, topic: bytes) -> bytes:
    """Returns what was sealed. Raises Refusal if it was changed, or is for another key or topic."""
    try:
        return _suite(key.public_key()).decrypt(sealed, key, topic)
    except (InvalidTag, ValueError):
        raise Refusal(Code.MALFORMED_MESSAGE) from None


def _suite(key: X25519PublicKey | EllipticCurvePublicKey) -> hpke.Suite:
    kem = hpke.KEM.X25519 if isinstance(key, X25519PublicKey) else hpke.KEM.P256
    return hpke.Suite(kem, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_256_GCM)
