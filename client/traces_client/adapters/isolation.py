"""Keeps an adapter's errors and context variables from affecting the host program."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import TypeVar

from traces_client.recorder import warn_once

Value = TypeVar("Value")


@contextmanager
def suppress_errors() -> Iterator[None]:
    """Convert an exception into a warning, once for each type. Also usable as a decorator."""
    try:
        yield
    except Exception as error:
        error_type = type(error).__name__
        message = f"A dispatch may be missing or incomplete: the adapter raised {error_type}."
        warn_once(f"adapter {error_type}", message)


@contextmanager
def bind_variable(variable: ContextVar[Value], value: Value) -> Iterator[None]:
    """Set `variable` to `value` for the duration of the block."""
    token = variable.set(value)
    try:
        yield
    finally:
        with suppress(ValueError):  # the garbage collector closes a coroutine in another context
            variable.reset(token)
