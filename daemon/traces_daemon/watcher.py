"""File events for the sources' roots. They are only hints: the timer covers any that are lost."""

import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import BaseObserver

from traces_core.fileio.files import describe_error
from traces_core.sources.base import Root
from traces_daemon.logger import DeduplicatedErrorLog

TREE_RETRY_SECONDS = 600
# Open and close events are omitted, because the daemon's own reads would cause them.
EVENT_TYPES: list[type[events.FileSystemEvent]] = [
    events.FileModifiedEvent,
    events.FileCreatedEvent,
    events.FileMovedEvent,
    events.FileDeletedEvent,
    events.DirCreatedEvent,
    events.DirMovedEvent,
    events.DirDeletedEvent,
    events.EventsLostEvent,
]

ChangeCallback = Callable[[Root, str], None]  # takes a root, and a path that may have changed


class RootWatcher(events.FileSystemEventHandler):
    def __init__(
        self, root: Root, on_change: ChangeCallback, error_log: DeduplicatedErrorLog
    ) -> None:
        self._root, self._on_change = root, on_change
        self._observer: BaseObserver | None = None
        self._inodes: dict[str, int] = {}  # by watched directory
        self._error_log = error_log
        self.needs_refresh = False  # a directory appeared or vanished, so a watch may be dead

    @property
    def is_active(self) -> bool:
        observer = self._observer
        return observer is not None and all(t.is_alive() for t in (observer, *observer.emitters))

    def refresh_watches(self) -> None:
        raise NotImplementedError

    def stop_observer(self) -> None:
        observer, self._observer = self._observer, None
        if observer:
            with suppress(OSError, RuntimeError):
                observer.stop()

    def _start_observer(self, inodes: dict[str, int], is_recursive: bool) -> None:
        self.stop_observer()
        self.needs_refresh, self._inodes = False, inodes
        observer = Observer()
        try:
            observer.start()
            for directory in inodes:
                observer.schedule(self, directory, recursive=is_recursive, event_filter=EVENT_TYPES)
            self._observer = observer
            self._error_log.clear_error()
        except OSError as error:
            observer.stop()
            self._error_log.log_error(
                f"{describe_error(error)}; changes are detected only by polling"
            )


class FileWatcher(RootWatcher):
    """Watches a file, its rotated copies, and the target if it is a symbolic link."""

    _name_prefixes: tuple[str, ...] = ()

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        self.needs_refresh = self.needs_refresh or event.is_directory
        names = map(os.path.basename, _list_paths(event))
        if event.is_directory or any(name.startswith(self._name_prefixes) for name in names):
            self._on_change(self._root, self._root.path)

    def refresh_watches(self) -> None:
        needs_restart = self.needs_refresh or not self.is_active
        # A directory that is created while the watch is being set causes no event, so check again.
        while (inodes := self._find_directories()) != self._inodes or needs_restart:
            self._start_observer(inodes, is_recursive=False)
            needs_restart = False

    def _find_directories(self) -> dict[str, int]:
        directory, name = os.path.split(self._root.path)
        target_directory, target_name = os.path.split(os.path.realpath(self._root.path))
        self._name_prefixes = (name.partition(".")[0], target_name)
        return dict(map(_find_existing_ancestor, (os.path.realpath(directory), target_directory)))


class TreeWatcher(RootWatcher):
    """Watches a directory recursively, once it exists."""

    _retry_at = 0.0

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        is_directory_removed = event.is_directory and not isinstance(event, events.DirCreatedEvent)
        if is_directory_removed or isinstance(event, events.EventsLostEvent):
            self._on_change(self._root, self._root.path)
            return
        for path in _list_paths(event):
            self._on_change(self._root, path)

    def refresh_watches(self) -> None:
        """A tree needs one watch per directory, so a failed attempt is seldom repeated."""
        directory, inode = _find_existing_ancestor(self._root.path)
        inodes = {directory: inode} if directory == self._root.path else {}
        is_retry_due = inodes and not self.is_active and time.monotonic() > self._retry_at
        if inodes != self._inodes or is_retry_due:
            self._retry_at = time.monotonic() + TREE_RETRY_SECONDS
            self._start_observer(inodes, is_recursive=True)
            self._on_change(self._root, self._root.path)


class WatcherSet:
    """The watchers of one type, for the roots that the settings currently yield."""

    def __init__(self, watcher_type: type[RootWatcher], on_change: ChangeCallback) -> None:
        self._watcher_type, self._on_change = watcher_type, on_change
        self._watchers: dict[Root, RootWatcher] = {}
        self._error_log = DeduplicatedErrorLog("file_events_unavailable")

    @property
    def active_roots(self) -> list[Root]:
        return [root for root, watcher in self._watchers.items() if watcher.is_active]

    @property
    def needs_refresh(self) -> bool:
        return any(watcher.needs_refresh for watcher in self._watchers.values())

    def watch_roots(self, roots: Iterable[Root]) -> None:
        old_watchers = self._watchers
        self._watchers = {
            root: old_watchers.get(root)
            or self._watcher_type(root, self._on_change, self._error_log)
            for root in roots
        }
        for root in old_watchers.keys() - self._watchers.keys():
            old_watchers[root].stop_observer()
        for watcher in self._watchers.values():
            watcher.refresh_watches()


def _list_paths(event: events.FileSystemEvent) -> list[str]:
    return [os.fsdecode(path) for path in (event.src_path, event.dest_path) if path]


def _find_existing_ancestor(path: str) -> tuple[str, int]:
    """Return the nearest of `path` and its ancestors that exists, with its inode."""
    while True:
        with suppress(OSError):
            return path, os.stat(path).st_ino
        path = os.path.dirname(path)
