"""Decodes stored records with their source's record type."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import msgspec

from traces_core.ledger.schema import UndecodableRowError
from traces_core.sources.base import Source


def decode_records(source: Source, bodies: Iterable[bytes]) -> list[Any]:
    try:
        return list(map(_get_decoder(source), bodies))
    except (TypeError, ValueError) as error:
        raise UndecodableRowError(f"a record of the source {source.name}: {error}") from None


@cache
def _get_decoder(source: Source) -> Callable[[bytes], Any]:
    return msgspec.json.Decoder(source.get_record_type()).decode
