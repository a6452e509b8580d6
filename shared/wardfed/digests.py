"""One unambiguous way to hash several fields."""

import hashlib


def digest_of(*fields: bytes | str | int) -> bytes:
    """Returns SHA-256 over length-prefixed fields, so that no byte can move from one field to the next."""
    hasher = hashlib.sha256()
    for field in fields:
        encoded = field if isinstance(field, bytes) else str(field).encode()
        hasher.update(len(encoded).to_bytes(8, "big"))
        hasher.update(encoded)
    return hasher.digest()
