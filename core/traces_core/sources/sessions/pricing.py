"""Prices API requests with genai-prices, which is imported only for a model that is not cached."""

from bisect import bisect_right
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, date, datetime, time
from functools import lru_cache
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct
from msgspec.structs import astuple

from traces_core.model.usage import ApiRequest, TokenCounts
from traces_core.sources.sessions import price_cache

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice

    from traces_core.sources.sessions.events import BilledEvent

REGIONAL_MULTIPLIER = 1.1  # for `inference_geo` "us"; it does not apply to web searches

# Each tier's lower bound in input tokens, and its dollars per million tokens; the highest first.
PriceTiers = list[tuple[int, float]]


class Rates(Struct, frozen=True):
    """Dollars per token."""

    input: float
    output: float
    cache_read: float
    cache_write: float
    hour_write: float

    def compute_cost(self, tokens: TokenCounts) -> float:
        uncached, output, cache_read, cache_write, hour_write = tokens
        if hour_write > cache_write:
            hour_write = cache_write
        return (
            uncached * self.input
            + output * self.output
            + cache_read * self.cache_read
            + (cache_write - hour_write) * self.cache_write
            + hour_write * self.hour_write
        )


class PriceList(Struct, frozen=True):
    tiers: list[tuple[int, Rates]]  # each after its lower bound in input tokens; the highest first
    web_search_usd: float | None

    def select_rates(self, tokens: TokenCounts) -> Rates:
        if len(self.tiers) > 1:
            context_size = count_context_tokens(tokens)
            for start, rates in self.tiers:
                if context_size > start:
                    return rates
        return self.tiers[-1][1]


PriceSchedule = list[tuple[float, PriceList | None]]  # each from a time on, in time order

_decode_schedule = msgspec.json.Decoder(PriceSchedule).decode


def count_context_tokens(tokens: TokenCounts) -> int:
    return tokens[0] + tokens[2] + tokens[3]


def get_rates(event: "BilledEvent", model: str, tokens: TokenCounts) -> Rates | None:
    """Return the rates for the share of `event` that ran on `model`, or None if it has none."""
    prices = get_price_list(model, event.ts)
    if prices is None or event.is_fast_mode:
        return None
    rates = prices.select_rates(tokens)
    if event.is_regional:
        return Rates(*(rate * REGIONAL_MULTIPLIER for rate in astuple(rates)))
    return rates


def get_web_search_price(event: "BilledEvent") -> float | None:
    """Return the dollars per web search of `event`, or None if they have no price."""
    prices = get_price_list(event.model, event.ts)
    return prices.web_search_usd if prices else None


def reprice_requests(requests: Iterable[ApiRequest], model: str) -> float | None:
    """Return what the tokens of `requests` cost on `model`, or None if it has no price."""
    get_prices, total = _load_prices(model), 0.0
    for request in requests:
        if (prices := get_prices(request.ts)) is None:
            return None
        # A dispatch's total says nothing about the size of its requests.
        rates = (
            prices.tiers[-1][1]
            if request.is_dispatch_total
            else prices.select_rates(request.tokens)
        )
        total += rates.compute_cost(request.tokens)
    return total


def get_price_list(model: str, ts: float) -> PriceList | None:
    """Return the prices of `model` at the time `ts`, or None if it has none."""
    return _load_prices(model)(ts)


@lru_cache(maxsize=1024)
def _load_prices(model: str) -> Callable[[float], PriceList | None]:
    """Return a function from a request's time to the prices of `model`."""
    with suppress(ValueError):
        return _create_lookup(_decode_schedule(price_cache.read_entry(model) or b""))
    model_info = _find_model(model)
    schedule: PriceSchedule
    if model_info is None:
        schedule = [(0, None)]
    elif not isinstance(model_info.prices, list):
        schedule = [(0, _convert_prices(model_info.prices))]
    elif all(
        hasattr(each.constraint, "start_date") for each in model_info.prices if each.constraint
    ):
        schedule = _list_dated_prices(model_info)
    else:  # they depend on the time of day
        return lambda ts: _convert_prices(model_info.get_prices(datetime.fromtimestamp(ts, UTC)))
    price_cache.write_entry(model, msgspec.json.encode(schedule))
    return _create_lookup(schedule)


def _create_lookup(schedule: PriceSchedule) -> Callable[[float], PriceList | None]:
    start_times, price_lists = zip(*schedule, strict=True)
    if len(schedule) == 1:
        return lambda ts: price_lists[0]
    return lambda ts: price_lists[max(0, bisect_right(start_times, ts) - 1)]


def _list_dated_prices(model_info: "ModelInfo") -> PriceSchedule:
    assert isinstance(model_info.prices, list)
    dates = {getattr(each.constraint, "start_date", date(1970, 1, 1)) for each in model_info.prices}
    starts = (datetime.combine(day, time(), UTC) for day in sorted({date(1970, 1, 1), *dates}))
    return [(start.timestamp(), _convert_prices(model_info.get_prices(start))) for start in starts]


def _find_model(model: str) -> "ModelInfo | None":
    from genai_prices import Usage, calc_price

    name = model.removesuffix("[1m]")
    for reference in (name, name.rpartition("/")[2]):  # a gateway adds the provider as a prefix
        provider_id = "aws" if "anthropic." in reference else None
        with suppress(LookupError):
            return calc_price(Usage(input_tokens=1), reference, provider_id=provider_id).model
    return None


def _convert_prices(listed: "ModelPrice") -> PriceList | None:
    uncached, output = _get_tiers(listed, "input_mtok"), _get_tiers(listed, "output_mtok")
    if not (uncached and output):
        return None
    cache_read = _get_tiers(listed, "cache_read_mtok") or uncached
    cache_write = _get_tiers(listed, "cache_write_mtok") or uncached
    hour_write = _get_tiers(listed, "cache_write_1h_mtok") or cache_write
    searches = _get_tiers(listed, "web_searches_kcount")
    search_usd = searches[-1][1] / 1000 if searches else None
    token_tiers = [uncached, output, cache_read, cache_write, hour_write]
    starts = sorted({start for tiers in token_tiers for start, _ in tiers}, reverse=True)
    return PriceList([(start, _select_tier(token_tiers, start)) for start in starts], search_usd)


def _select_tier(token_tiers: list[PriceTiers], lower_bound: int) -> Rates:
    prices = (next(p for start, p in tiers if start <= lower_bound) for tiers in token_tiers)
    return Rates(*(price / 1e6 for price in prices))


def _get_tiers(listed: "ModelPrice", name: str) -> PriceTiers:
    """Return the tiers of the price `name`, or an empty list if it is not listed."""
    from genai_prices.types import TieredPrices

    price = getattr(listed, name, None)
    if isinstance(price, TieredPrices):
        upper_tiers = [(tier.start, float(tier.price)) for tier in reversed(price.tiers)]
        return [*upper_tiers, (-1, float(price.base))]
    return [] if price is None else [(-1, float(price))]
