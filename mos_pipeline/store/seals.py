"""Digests of values, and stored bytes that show whether they are whole."""

import json

import xxhash


def fingerprint(*values: object) -> str:
    """A digest of JSON values, in which the order of keys counts."""
    return xxhash.xxh3_128_hexdigest(json.dumps(values).encode())


def sealed(body: bytes) -> bytes:
    """The bytes, after a line with their digest."""
    return xxhash.xxh3_128_hexdigest(body).encode() + b"\n" + body


def unsealed(stored: bytes) -> bytes | None:
    """What was sealed, or None if it has been cut short or edited."""
    seal, _, body = stored.partition(b"\n")
    return body if seal == xxhash.xxh3_128_hexdigest(body).encode() else None
