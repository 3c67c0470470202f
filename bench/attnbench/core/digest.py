"""A short name for a value."""

import hashlib


def digest(value: object) -> str:
    return hashlib.blake2b(ascii(value).encode(), digest_size=4).hexdigest()
