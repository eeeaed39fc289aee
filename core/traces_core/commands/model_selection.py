"""Resolves the argument of `cost --reprice` to a model that has a list price."""

import re

from traces_core.ledger.filters import DispatchFilter
from traces_core.ledger.usage_queries import sum_usage
from traces_core.model.errors import UsageError
from traces_core.query.context import Context
from traces_core.sources.sessions.pricing import get_price_list

# As in claude-3-5-haiku, claude-haiku-4-5, claude-opus-5 and gpt-5.1-codex.
MODEL_VERSION = re.compile(r"(?<!\d)(\d\d?)(?:[-.](\d\d?))?(?!\d)")
RELEASE_DATE = re.compile(r"20\d\d-?\d\d-?\d\d")


def resolve_model(context: Context, argument: str, notes: list[str]) -> str:
    """Return the model with the id `argument`, or the newest in the ledger that contains it.

    A family name, such as sonnet, is looked up in the ledger first. If the result is not
    `argument` itself, append an explanation to `notes`.
    """
    name = argument.strip().lower()
    has_price = bool(name and get_price_list(name, context.now))
    if has_price and not name.isalpha():
        return name
    used_models = [
        total.group[0] for total in sum_usage(context.snapshot, DispatchFilter(), "model")
    ]
    matches = [model for model in used_models if name and name in model]
    if priced_matches := [model for model in matches if get_price_list(model, context.now)]:
        model = max(priced_matches, key=build_release_key)
        notes.append(f"--reprice {name} selects {model}, the newest such model in your sessions.")
        return model
    if has_price:
        return name
    raise UsageError(
        f"--reprice {name!r} has no list price. Give a model's id, such as claude-haiku-4-5, "
        "or the family of a model in your sessions, such as sonnet."
    )


def build_release_key(model: str) -> tuple[int, int, str, int]:
    """Return a sort key from the id `model`: its version, its date, and then the shortest id."""
    name = model.rpartition("/")[2]  # a gateway's prefix can contain digits
    version = MODEL_VERSION.search(RELEASE_DATE.sub("", name))
    major, minor = map(int, version.groups("0")) if version else (0, 0)
    date = RELEASE_DATE.search(name)
    return major, minor, date[0].replace("-", "") if date else "", -len(model)
