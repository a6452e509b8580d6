"""The fixtures' keys. They follow from their paths, so none is stored, and they protect nothing."""

import hashlib

from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat


def write_key(root, path):
    """A member's key for a `.pem` file, and otherwise a run's holdout key."""
    seed = hashlib.sha256(f"wardfed test fixture {path}".encode()).hexdigest()
    if path.endswith(".pem"):
        key = ec.derive_private_key(int(seed[:62], 16), ec.SECP256R1())
        content = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    else:
        content = f"wardfed holdout key 1\n{seed}\n".encode()
    (root / path).parent.mkdir(parents=True, exist_ok=True)
    (root / path).touch(0o600)
    (root / path).write_bytes(content)
