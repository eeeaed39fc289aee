"""Masks the credentials in the strings of JSON text, and leaves every other byte as it is.

The text does not have to be valid: it can be truncated, or not be UTF-8.
"""

import re
from functools import lru_cache

from traces_core.model.credentials import (
    Span,
    find_credentials,
    has_keyword,
    mask_text,
    replace_spans,
)

# The values of these keys identify a record. Masking them would merge different records.
ID_KEYS = frozenset({"id", "session", "parent", "install", "tool_id", "subagent_id", "task_id"})

STRING_OR_BRACE = r'(?s)"((?>(?:[^"\\]++|\\.)*))(?:"(\s*+:)?|\\?\Z)|[{}]'
ESCAPE_OR_CHARACTER = r"(?s)\\u[0-9a-fA-F]{4}|\\.|."
MAX_CACHED_LENGTH = 400  # keys, paths and names recur in most records
CONTROL_ESCAPES = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t"}


def mask_json(data: bytes, id_depth: int = 0) -> bytes:
    """Return `data` with its credentials masked. The result is never longer than `data`.

    The values of ID_KEYS are kept in objects that are nested at most `id_depth` levels deep.
    """
    if not has_keyword(data):
        return data
    text = data.decode(errors="surrogateescape")
    spans: list[Span] = []
    depth, key = 0, ""
    for match in re.finditer(STRING_OR_BRACE, text):
        literal, colon = match.groups()
        if literal is None:
            depth, key = depth + (1 if match[0] == "{" else -1), ""
            continue
        label = "" if colon else key
        if len(literal) > 3 and not (label in ID_KEYS and depth <= id_depth):
            offset = match.start(1)
            find_spans = _find_cached if len(literal) <= MAX_CACHED_LENGTH else _find_in_literal
            spans += ((offset + a, offset + b) for a, b in find_spans(literal, label))
        key = literal if colon else ""
    return replace_spans(text, spans).encode(errors="surrogateescape")


def mask_text_or_json(text: str) -> str:
    """Mask `text`. If it is a JSON object or array, it stays valid JSON."""
    if text.startswith(('{"', '["', '[{"')) and text.endswith(("}", "]")):
        import json

        try:
            json.loads(text)
        except (ValueError, RecursionError):
            return mask_text(text)
        return mask_json(text.encode(errors="replace")).decode()
    return mask_text(text)


def _find_in_literal(literal: str, key: str) -> list[Span]:
    """Return the spans of credentials in `literal`, which is the undecoded value of `key`."""
    if "\\" not in literal:
        return _find_in_value(literal, key)
    units = re.findall(ESCAPE_OR_CHARACTER, literal)
    spans = _find_in_value("".join(map(_decode_escape, units)), key)
    offsets = [0]
    for unit in units if spans else ():
        offsets.append(offsets[-1] + len(unit))
    return [(offsets[start], offsets[end]) for start, end in spans]


_find_cached = lru_cache(maxsize=2048)(_find_in_literal)


def _find_in_value(value: str, key: str) -> list[Span]:
    """`key` can be the label that makes `value` a secret, as in `"password": "..."`."""
    spans = find_credentials(value)
    if has_keyword(key.encode(errors="replace")):
        prefix = f'{key}: "'
        labelled_spans = find_credentials(prefix + value)
        spans += ((a - len(prefix), b - len(prefix)) for a, b in labelled_spans if a >= len(prefix))
    return spans


def _decode_escape(unit: str) -> str:
    if len(unit) == 1:
        return unit
    return chr(int(unit[2:], 16)) if len(unit) > 2 else CONTROL_ESCAPES.get(unit[1], unit[1])
