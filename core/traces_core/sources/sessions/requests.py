"""Prices the requests of one thread, and finds those that rebuilt an expired cache."""

from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from traces_core.model.usage import LONG_CONTEXT_TOKENS, ApiRequest, RebuildCause
from traces_core.sources.sessions.events import AgentResponse, BilledEvent, MainRequest
from traces_core.sources.sessions.pricing import (
    Rates,
    count_context_tokens,
    get_rates,
    get_web_search_price,
)

EventT = TypeVar("EventT", bound=BilledEvent)

SHORT_TTL_SECONDS, LONG_TTL_SECONDS = 300, 3600
MIN_REBUILD_TOKENS = 20_000
EXTRA_USAGE_SEPARATOR = "+"  # in the id of an advisor's share of a request


class PricedRequest(Struct, gc=False):
    request: ApiRequest
    model: str
    event: BilledEvent | None = None
    rebuild_cause: RebuildCause = ""

    @property
    def is_extra_usage(self) -> bool:
        return self.request.id[-2:-1] == EXTRA_USAGE_SEPARATOR


def merge_request_lines(events: Iterable[EventT]) -> list[EventT]:
    """Return one event per request. Each line repeats the usage, and early ones undercount."""
    requests: dict[str, EventT] = {}
    for event in events:
        request = requests.setdefault(event.request_id, event)
        if request is not event and (
            request.tokens != event.tokens or event.extra_usage or event.web_searches
        ):
            requests[event.request_id] = replace(
                request,
                tokens=tuple(map(max, request.tokens, event.tokens)),
                extra_usage=event.extra_usage or request.extra_usage,
                web_searches=max(request.web_searches, event.web_searches),
                is_regional=request.is_regional or event.is_regional,
            )
    return list(requests.values())


def price_agent_requests(responses: Sequence[AgentResponse]) -> list[PricedRequest]:
    """`responses` are the lines of one subagent, or of a workflow's agents, in time order."""
    final_ids = {each.request_id for each in responses if each.is_end_of_turn or each.is_handback}
    previous_by_agent: dict[str, PricedRequest] = {}
    requests: list[PricedRequest] = []
    for event in merge_request_lines(responses):
        if any(event.tokens):
            previous = previous_by_agent.get(event.workflow_agent_id)
            is_resumed = previous is not None and previous.request.id in final_ids
            priced = _price_request(event, previous, "resumed-agent" if is_resumed else "tool")
            previous_by_agent[event.workflow_agent_id] = priced
            requests.append(priced)
            if event.extra_usage:
                requests += _price_extra_usage(event)
    return requests


def price_main_requests(
    lines: Iterable[MainRequest], previous: PricedRequest | None = None
) -> Iterator[PricedRequest]:
    """`previous` is the main thread's request before `lines`."""
    for event in merge_request_lines(sorted(lines, key=attrgetter("ts"))):
        previous = _price_request(event, previous, event.idle_cause)
        yield previous
        if event.extra_usage:
            yield from _price_extra_usage(event)


def _price_request(
    event: BilledEvent, previous: PricedRequest | None, idle_cause: RebuildCause
) -> PricedRequest:
    """An empty `idle_cause` means that a compaction has replaced the context."""
    _, _, _, cache_write, hour_write = tokens = event.tokens
    request = ApiRequest(event.request_id, event.ts, tokens, None)
    priced = PricedRequest(request, event.model, event)
    if cache_write:
        request.cache_ttl = LONG_TTL_SECONDS if hour_write else SHORT_TTL_SECONDS
    elif previous:
        request.cache_ttl = previous.request.cache_ttl
    rates = get_rates(event, event.model, tokens)
    search_price = get_web_search_price(event) if event.web_searches else 0
    if rates is None or search_price is None:
        return priced
    request.cost_usd = rates.compute_cost(tokens) + event.web_searches * search_price
    if previous and idle_cause and 0 < previous.request.cache_ttl < event.ts - previous.request.ts:
        _add_rebuild_amounts(priced, previous, rates, idle_cause)
    if isinstance(event, MainRequest):
        _add_main_thread_amounts(request, rates)
    return priced


def _add_rebuild_amounts(
    priced: PricedRequest, previous: PricedRequest, rates: Rates, idle_cause: RebuildCause
) -> None:
    """The cache of `previous` has expired. Set what `priced` paid to write it again, if it did."""
    request, earlier = priced.request, previous.request
    _, _, cache_read, cache_write, hour_write = request.tokens
    earlier_context = count_context_tokens(earlier.tokens)
    rewritten = min(cache_write, earlier_context - cache_read)
    is_miss = cache_read < earlier_context / 2 and rewritten >= MIN_REBUILD_TOKENS
    if not is_miss or previous.model != priced.model:
        return
    write_rate = rates.hour_write if hour_write else rates.cache_write
    priced.rebuild_cause, request.rebuild_usd = idle_cause, rewritten * write_rate
    gap = request.ts - earlier.ts
    is_avoidable = earlier.cache_ttl == SHORT_TTL_SECONDS and gap <= LONG_TTL_SECONDS
    if is_avoidable and isinstance(priced.event, MainRequest):
        # With a 1-hour cache these tokens would be read, and not written at the 1-hour price.
        request.short_ttl_usd = rewritten * (rates.hour_write - rates.cache_read)


def _add_main_thread_amounts(request: ApiRequest, rates: Rates) -> None:
    _, output, _, cache_write, hour_write = tokens = request.tokens
    short_write = cache_write - hour_write if cache_write > hour_write else 0
    request.short_ttl_usd -= short_write * (rates.hour_write - rates.cache_write)
    if (context := count_context_tokens(tokens)) > LONG_CONTEXT_TOKENS:
        input_usd = rates.compute_cost(tokens) - output * rates.output
        request.long_context_usd = input_usd * (1 - LONG_CONTEXT_TOKENS / context)


def _price_extra_usage(event: BilledEvent) -> list[PricedRequest]:
    requests = []
    for index, usage in enumerate(event.extra_usage):
        rates = get_rates(event, usage.model, usage.tokens)
        cost = rates.compute_cost(usage.tokens) if rates else None
        request_id = f"{event.request_id}{EXTRA_USAGE_SEPARATOR}{chr(ord('a') + index)}"
        request = ApiRequest(request_id, event.ts, usage.tokens, cost)
        requests.append(PricedRequest(request, usage.model, event))
    return requests
