"""Limits on stored JSON values, and their sanitization."""

import math
from _blake2 import blake2s  # hashlib would load OpenSSL
from typing import Any

DAY_SECONDS = 86400
MAX_TS = 4102444800  # 2100-01-01; also rejects timestamps in milliseconds
MAX_DEPTH = 64
MAX_DEPTH_MESSAGE = f"nested more than {MAX_DEPTH} levels deep"
# Control characters that JSON does not escape, line separators, and bidirectional controls.
CONTROL_CHARACTERS = "\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069"


def compute_digest(data: bytes) -> str:
    return blake2s(data, digest_size=8).hexdigest()


def sanitize_json(value: Any, depth: int = 1) -> Any:
    """Return `value` with lone surrogates, non-finite floats and oversized integers replaced.

    Raise RecursionError if it is nested more than MAX_DEPTH levels deep.
    """
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, int) and value.bit_length() > 63:  # the ledger stores 64-bit integers
        return float(value) if value.bit_length() < 1000 else None
    if isinstance(value, list | dict) and depth > MAX_DEPTH:
        raise RecursionError
    if isinstance(value, list):
        return [sanitize_json(item, depth + 1) for item in value]
    if isinstance(value, dict):
        return {
            sanitize_json(key, depth): sanitize_json(item, depth + 1) for key, item in value.items()
        }
    return value
