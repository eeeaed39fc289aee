"""The time limits after which a dispatch without further activity changes its state or result."""

from msgspec import Struct

from traces_core.model.json_values import DAY_SECONDS

RUNNING_TIMEOUT_SECONDS = DAY_SECONDS
DELIVERY_TIMEOUT_SECONDS = 600  # a parent can be busy for this long before it takes a result


class ExpiryCutoffs(Struct, frozen=True):
    """A dispatch has expired in one respect if its `last_active_at` is before that cutoff."""

    pending: float  # `pending` becomes `never_finalized`
    running: float  # `running` becomes the fallback result
    delivery: float  # an undelivered result gets the concern `never-delivered`


def compute_cutoffs(now: float, stale_hours: float) -> ExpiryCutoffs:
    return ExpiryCutoffs(
        pending=now - stale_hours * 3600,
        running=now - RUNNING_TIMEOUT_SECONDS,
        delivery=now - DELIVERY_TIMEOUT_SECONDS,
    )
