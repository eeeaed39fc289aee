"""API requests and what they cost, for main threads and dispatches alike."""

import math
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import astuple

from traces_core.model.dispatch import Tokens

MAIN_AGENT = "main"  # the agent name of a session's main thread
UNLINKED_AGENT = "(unlinked)"  # of a subagent that no recorded call started
SLOT_SECONDS = 900  # a day starts at a multiple of this in every time zone
LONG_CONTEXT_TOKENS = 300_000
MAX_TOKEN_COUNT = 1 << 40  # of one request

# Input, output, cache reads, cache writes, and the 1-hour part of the cache writes.
TokenCounts = tuple[int, ...]
# What a thread was waiting for while its cache expired.
RebuildCause = Literal["", "idle-user", "tool", "subagent", "resumed-agent"]


class ApiRequest(Struct, array_like=True, omit_defaults=True, gc=False):
    """One billed request. The amounts after `cost_usd` are parts of it, or 0."""

    id: str
    ts: float
    tokens: TokenCounts
    cost_usd: float | None  # None if it has no price
    cache_ttl: int = 0  # seconds, of the thread's last cache write up to this request
    rebuild_usd: float = 0  # for writing an expired cache again
    # What a main thread paid over the same request with a 1-hour cache. A write makes it negative.
    short_ttl_usd: float = 0
    long_context_usd: float = 0  # a main thread's input cost for what exceeds LONG_CONTEXT_TOKENS
    is_dispatch_total: bool = False  # it stands for all requests of a dispatch


class UsageKey(Struct, frozen=True, gc=False):
    """What the requests of a row have in common. Each field is a column of `usage`."""

    source: str
    session: str
    slot: int  # the start of its SLOT_SECONDS
    dispatch_id: str  # "" for the main thread and for an unlinked subagent
    agent: str
    skill: str
    model: str
    project: str
    rebuild_cause: str = ""
    host: str = ""  # "" for this installation
    scope: str = ""
    is_imported: bool = False


class UsageRow(Struct, gc=False):
    group_key: str
    key: UsageKey
    requests: list[ApiRequest]  # in time order


class UsageTotal(Struct, gc=False):
    """The sums over the requests of one group."""

    group: tuple[str, ...] = ()
    request_count: int = 0
    unpriced_count: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cost_usd: float = 0  # of the priced requests
    main_thread_usd: float = 0
    rebuild_count: int = 0
    rebuild_usd: float = 0
    short_ttl_usd: float = 0
    long_context_count: int = 0
    long_context_usd: float = 0

    @property
    def tokens(self) -> Tokens:
        return Tokens(
            self.input_tokens, self.output_tokens, self.cache_read_tokens, self.cache_write_tokens
        )

    @classmethod
    def create_sum(cls, name: str, totals: Sequence["UsageTotal"]) -> "UsageTotal":
        _, *columns = zip(*map(astuple, totals or [cls()]), strict=True)
        return cls((name,), *map(sum, columns))

    def add_total(self, other: "UsageTotal") -> None:
        for name in SUM_FIELDS:
            setattr(self, name, getattr(self, name) + getattr(other, name))


SUM_FIELDS = UsageTotal.__struct_fields__[1:]


def compute_slot(ts: float) -> int:
    return int(ts // SLOT_SECONDS) * SLOT_SECONDS


def sum_requests(key: UsageKey, requests: Sequence[ApiRequest]) -> UsageTotal:
    """`requests` must not be empty."""
    _, _, tokens, costs, _, rebuilds, short_ttls, long_contexts, _ = zip(
        *map(astuple, requests), strict=True
    )
    input_tokens, output_tokens, cache_read, cache_write, _ = map(sum, zip(*tokens, strict=True))
    cost_usd = math.fsum(filter(None, costs))
    return UsageTotal(
        request_count=len(requests),
        unpriced_count=costs.count(None),
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        cache_read_tokens=cache_read,
        cache_write_tokens=cache_write,
        cost_usd=cost_usd,
        main_thread_usd=cost_usd if key.agent == MAIN_AGENT and not key.dispatch_id else 0,
        rebuild_count=len(requests) if key.rebuild_cause else 0,
        rebuild_usd=math.fsum(rebuilds),
        short_ttl_usd=math.fsum(short_ttls),
        long_context_count=len(requests) - long_contexts.count(0),
        long_context_usd=math.fsum(long_contexts),
    )
