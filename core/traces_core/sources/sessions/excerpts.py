"""Shortens text to the excerpts that the ledger stores. Credentials are masked before the cut."""

from functools import lru_cache

from traces_core.model.credentials import mask_text
from traces_core.model.json_values import compute_digest

EXCERPT_LENGTH = 300
MASKED_PREFIX_LENGTH = 1000  # enough to recognize a credential that starts within an excerpt

# A prompt is quoted by each of its calls, and a notification is both enqueued and delivered.
_mask_prefix = lru_cache(maxsize=32)(mask_text)


def extract_start(text: str) -> str:
    """Return the first EXCERPT_LENGTH characters of `text`, as whole words on one line."""
    text = text.strip()
    is_whole = len(text) <= MASKED_PREFIX_LENGTH
    text = _mask_prefix(text[:MASKED_PREFIX_LENGTH])
    excerpt = " ".join(text[:EXCERPT_LENGTH].split())
    return excerpt if is_whole and len(text) <= EXCERPT_LENGTH else f"{excerpt.rsplit(' ', 1)[0]}…"


def compute_excerpt_digest(excerpt: str) -> str:
    return compute_digest(excerpt.encode()) if excerpt else ""


def extract_end(text: str) -> str:
    """Return the last EXCERPT_LENGTH characters of `text`, as whole words on one line."""
    text = mask_text(text.strip())
    excerpt = " ".join(text[-EXCERPT_LENGTH:].split())
    return excerpt if len(text) <= EXCERPT_LENGTH else f"…{excerpt.split(' ', 1)[-1]}"
