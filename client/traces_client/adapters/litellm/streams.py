"""Reports how a stream ends. LiteLLM logs nothing for one that is closed early or abandoned."""

import functools
import inspect
import weakref
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from contextlib import aclosing, contextmanager
from typing import Any

from traces_client.adapters.isolation import bind_variable, suppress_errors
from traces_client.adapters.litellm.attempts import Request, current_request

OBSERVER_ATTRIBUTE = "_route_traces_observer"


class StreamObserver:
    def __init__(self, request: Request) -> None:
        self._request = request
        self._has_final_chunk = False
        self._is_reading = False

    @contextmanager
    def observe_read(self) -> Iterator[None]:
        self._is_reading = True
        try:
            with bind_variable(current_request, self._request):  # a read can start a fallback
                yield
        except (StopIteration, StopAsyncIteration):
            self._request.record_ending({"status": "completed"})
            raise
        except BaseException as error:
            self._request.record_error(error)
            raise
        finally:
            self._is_reading = False

    @suppress_errors()
    def inspect_chunk(self, chunk: object) -> None:
        choices = getattr(chunk, "choices", None) or ()
        if any(getattr(choice, "finish_reason", None) for choice in choices):
            self._has_final_chunk = True
        if getattr(chunk, "type", None) == "response.completed":
            self._has_final_chunk = True

    def record_close(self) -> None:
        if not self._is_reading:  # a stream can close itself before it raises
            self._request.record_ending(
                {"status": "completed" if self._has_final_chunk else "interrupted"}
            )


def observe_response(response: Any, request: Request) -> Any:
    """Return `response`. Finish `request` now, or when `response` ends if it is a stream."""
    with suppress_errors():
        if not isinstance(response, Iterator | AsyncIterator):
            request.record_ending({"status": "completed"})
        elif not hasattr(response, OBSERVER_ATTRIBUTE) and not inspect.isgenerator(response):
            observer = StreamObserver(request)
            if inspect.isasyncgen(response):
                response = _relay_chunks(response, observer)
            else:  # unlike a proxy, this preserves identity, attributes and `isinstance`
                setattr(response, OBSERVER_ATTRIBUTE, observer)
                response.__class__ = _create_observed_class(response.__class__)
            weakref.finalize(response, observer.record_close)  # also runs at exit
    return response


async def _relay_chunks(
    chunks: AsyncGenerator[Any, Any], observer: StreamObserver
) -> AsyncIterator[Any]:
    try:
        async with aclosing(chunks):
            while True:
                with observer.observe_read():
                    chunk = await anext(chunks)
                observer.inspect_chunk(chunk)
                yield chunk
    except StopAsyncIteration:
        return
    finally:
        observer.record_close()


@functools.cache
def _create_observed_class(base: Any) -> Any:
    """Return a subclass of `base` that reports to the observer of its instance."""

    def read_chunk(stream: Any) -> Any:
        observer = getattr(stream, OBSERVER_ATTRIBUTE)
        with observer.observe_read():
            chunk = base.__next__(stream)
        observer.inspect_chunk(chunk)
        return chunk

    async def read_chunk_async(stream: Any) -> Any:
        observer = getattr(stream, OBSERVER_ATTRIBUTE)
        with observer.observe_read():
            chunk = await base.__anext__(stream)
        observer.inspect_chunk(chunk)
        return chunk

    def close_stream(stream: Any) -> Any:
        getattr(stream, OBSERVER_ATTRIBUTE).record_close()
        return base.close(stream)

    async def close_stream_async(stream: Any) -> Any:
        getattr(stream, OBSERVER_ATTRIBUTE).record_close()
        return await base.aclose(stream)

    methods: dict[str, Callable[[Any], Any]] = {
        "__next__": read_chunk,
        "__anext__": read_chunk_async,
        "close": close_stream,
        "aclose": close_stream_async,
    }
    overrides = {name: method for name, method in methods.items() if hasattr(base, name)}
    namespace = {"__module__": base.__module__, "__slots__": (), **overrides}
    return type(base.__name__, (base,), namespace)
