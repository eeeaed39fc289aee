"""Wakes the subscribers of `watch`."""

import threading
from collections.abc import Callable

from traces_core.commands.watch import HEARTBEAT_SECONDS


class ChangeNotifier:
    def __init__(self) -> None:
        self._next_change = threading.Event()

    def notify_subscribers(self) -> None:
        event = self._next_change
        self._next_change = threading.Event()
        event.set()

    def create_waiter(self) -> Callable[[], None]:
        """Return a function that blocks until the next change, or until a heartbeat is due.

        A change between two calls of that function is not lost: the second returns immediately.
        """
        event = self._next_change

        def wait_for_change() -> None:
            nonlocal event
            event.wait(HEARTBEAT_SECONDS)
            event = self._next_change

        return wait_for_change
