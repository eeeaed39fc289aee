"""The `[do-route]` marker, which identifies a routed call to the toolkit's recorder hook."""

import re

from msgspec import Struct
from msgspec.structs import replace

from traces_core.model.credentials import mask_text
from traces_core.model.json_values import compute_digest

MARKER_PREFIX = "[do-route]"
MARKER_LINE = re.compile(r"^[ \t]*(\[do-route\][ \t]+agent=([a-z0-9][a-z0-9-]*).*)", re.M | re.I)
SKILL_ATTRIBUTE = re.compile(r"\bskill=([a-z0-9-]*)", re.I)
MARKER_WITH_ATTRIBUTES = re.compile(r"\s*\[do-route\](?:\s+[\w-]+=\S*)*\s*")
SNIPPET_CHARS = 200  # the prefix that the hook stores, and compares to detect a duplicate
MAX_MARKERS = 500


class Marker(Struct, array_like=True, frozen=True, gc=False):
    key: str
    snippet: str  # digest of the text that the decision line would quote
    identity: str  # digest of the values by which a later call counts as a duplicate


def read_markers(call_kind: str, title: str, prompt: str) -> list[Marker]:
    """Return the markers in `prompt`: at most one for an agent, one per step for a workflow."""
    if MARKER_PREFIX not in prompt:
        return []
    markers = []
    for match in MARKER_LINE.finditer(prompt):
        line, agent = match.groups()
        skill_match = SKILL_ATTRIBUTE.search(line)
        skill = skill_match[1].strip("-") if skill_match else ""
        key = f"{agent}:{skill}".lower()
        if call_kind == "agent":
            identity = f"{key}\n{title}\n{prompt[:SNIPPET_CHARS]}"
            return [Marker(key, hash_snippet(title or prompt), compute_digest(identity.encode()))]
        markers.append(Marker(key, hash_snippet(line), compute_digest(line.strip().encode())))
    return markers[:MAX_MARKERS]


def hash_snippet(text: str) -> str:
    """Return a digest of the start of `text`, ignoring whitespace and credentials.

    It is equal for a call's whole text and for the truncated, masked snippet of its decision.
    """
    return _hash_prefix(mask_text(text.strip()[:SNIPPET_CHARS]))


def rehash_markers(markers: list[Marker], title: str) -> list[Marker]:
    """Return `markers`, with `hash_snippet(title)` for each digest of the unmasked `title`."""
    unmasked_digest = _hash_prefix(title)
    return [
        replace(marker, snippet=hash_snippet(title))
        if marker.snippet == unmasked_digest
        else marker
        for marker in markers
    ]


def _hash_prefix(text: str) -> str:
    prefix = text.strip()[: SNIPPET_CHARS // 2]
    return compute_digest("".join(prefix.split()).encode())


def remove_marker(text: str) -> str:
    return MARKER_WITH_ATTRIBUTES.sub(" ", text).strip() if MARKER_PREFIX in text else text
