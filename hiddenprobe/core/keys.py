"""Short hashes, for the names of artifacts and files."""

import hashlib


def digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]
