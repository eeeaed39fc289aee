"""Runs the tasks of a large import in worker processes. Each worker runs this module.

`multiprocessing` does not fit: forking is unsafe in the threaded daemon, and spawning would run the
main module of a program that uses the Python API again.
"""

import gc
import os
import pickle
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import cycle
from typing import Any, TypeVar

Request = TypeVar("Request")
Result = TypeVar("Result")
Task = Callable[[Request], Iterator[Result]]  # it must be picklable, and must not yield None

MAX_WORKERS = 4
PIPE_BYTES = 1 << 20
QUEUED_REQUESTS_PER_WORKER = 2  # if the requests are generated lazily


def run_tasks(
    task: Task[Request, Result],
    requests: Iterable[Request],
    useful_count: int,
    prepare_retry: Callable[[Request], Request] = lambda request: request,
) -> Iterator[Iterator[Result]]:
    """Yield the results of `task` for each of `requests`, in order, from `useful_count` workers.

    If a worker fails, the task runs in this process, on `prepare_retry` of the request.
    """
    cpu_count = os.cpu_count() or 1
    worker_count = min(useful_count, cpu_count, MAX_WORKERS) if cpu_count > 1 else 0

    def receive_results(worker: _Worker, request: Request) -> Iterator[Result]:
        try:
            yield from worker.receive_results()
        except (EOFError, pickle.UnpicklingError):
            yield from task(prepare_retry(request))

    with ExitStack() as stack:
        try:
            workers = [_Worker(stack, task) for _ in range(worker_count)]
        except OSError:
            workers = []
        if not workers:
            yield from map(task, requests)
            return
        max_queued = QUEUED_REQUESTS_PER_WORKER * worker_count
        if isinstance(requests, Sequence):
            max_queued = len(requests)
        queued: deque[Iterator[Result]] = deque()
        for request, worker in zip(requests, cycle(workers)):
            worker.send_value(request)
            queued.append(receive_results(worker, request))
            if len(queued) >= max_queued:
                yield queued.popleft()
        yield from queued


class _Worker:
    def __init__(self, stack: ExitStack, task: Task[Any, Any]) -> None:
        """Start a process that runs `task`. Leaving `stack` ends it."""
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            pipesize=PIPE_BYTES,
        )
        assert process.stdin and process.stdout
        self._input, self._output = process.stdin, process.stdout
        stack.enter_context(suppress(BrokenPipeError))
        stack.enter_context(process)
        # A thread writes, because the worker reads no input while its output pipe is full.
        self._sender = stack.enter_context(ThreadPoolExecutor(1))
        stack.callback(process.kill)
        self.send_value(task)

    def send_value(self, value: object) -> None:
        self._sender.submit(self._write_bytes, pickle.dumps(value))

    def receive_results(self) -> Iterator[Any]:
        """Yield the results of the oldest request. Raise EOFError if the worker has died."""
        while (result := pickle.load(self._output)) is not None:
            yield result

    def _write_bytes(self, data: bytes) -> None:
        self._input.write(data)
        self._input.flush()


def _run_worker() -> None:
    gc.disable()
    task = pickle.load(sys.stdin.buffer)
    with open(sys.stdout.fileno(), "wb", 1 << 15, closefd=False) as output:
        while True:  # until the parent ends this process, or closes the pipe
            for result in task(pickle.load(sys.stdin.buffer)):
                pickle.dump(result, output)
            pickle.dump(None, output)
            output.flush()


if __name__ == "__main__":
    _run_worker()
