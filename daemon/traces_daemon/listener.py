"""Creates and removes the daemon's socket.

Lock files allow one daemon for each user and learning directory. A file at the socket path is
replaced only if it is this user's stale socket or symlink.
"""

import fcntl
import os
import socket
import stat
import sys
from contextlib import ExitStack, suppress

from traces_core.config import paths
from traces_core.config.settings import Settings
from traces_core.fileio.files import describe_error
from traces_core.model.errors import TracesError

MAX_PATH_BYTES = 103 if sys.platform == "darwin" else 107
ACTIVATED_SOCKET_FD = 3  # systemd's SD_LISTEN_FDS_START
SOCKET_PATH_HINT = "Set TRACES_SOCKET to a short path in a directory that you own."


class Listener:
    """The listening socket and its symlinks.

    Each of these paths is created and removed only while the lock file `PATH.lock` is held.
    """

    def __init__(self, settings: Settings) -> None:
        self._is_socket_activated = is_socket_activated()
        path = settings.sockets[0]
        if self._is_socket_activated:
            self.socket = socket.socket(fileno=ACTIVATED_SOCKET_FD)
            path = self.socket.getsockname()
        self.path = path
        if len(os.fsencode(path)) > MAX_PATH_BYTES:
            raise TracesError(
                f"The socket path {path} is over {MAX_PATH_BYTES} bytes long. {SOCKET_PATH_HINT}"
            )
        self._cleanup = ExitStack()
        # The learning directory has its own locks, as the socket path depends on the environment.
        for lock_path in settings.daemon_locks:
            with suppress(OSError):  # the daemon can run with a read-only home directory
                self._acquire_lock(lock_path)
        try:
            self._acquire_lock(f"{path}.lock")
            if not self._is_socket_activated:
                self.socket = _bind_socket(path)
            os.chmod(path, 0o600)
            self._inode = os.lstat(path).st_ino
        except OSError as error:
            raise TracesError(
                f"Cannot listen at {path} ({describe_error(error)}). {SOCKET_PATH_HINT}"
            ) from None
        default_path, *link_paths = paths.get_default_sockets(settings.caller.env)
        if path == default_path:
            for link_path in link_paths:
                # The daemon of another learning directory may be using the path.
                with suppress(OSError, TracesError):
                    self._create_symlink(link_path)

    def _acquire_lock(self, lock_path: str) -> None:
        _prepare_directory(os.path.dirname(lock_path))
        self._cleanup.callback(os.close, _open_locked_file(lock_path))

    def _create_symlink(self, link_path: str) -> None:
        self._acquire_lock(f"{link_path}.lock")
        _remove_stale_socket(link_path)
        os.symlink(self.path, link_path)
        # With socket activation the symlink stays, so that a client can start the daemon with it.
        if not self._is_socket_activated:
            self._cleanup.callback(os.unlink, link_path)

    @property
    def is_socket_deleted(self) -> bool:
        """Whether the socket file was removed, for example at logout or by a tmpfiles cleanup."""
        return not self._is_socket_activated and not self._has_original_inode()

    def _has_original_inode(self) -> bool:
        with suppress(OSError):
            return os.lstat(self.path).st_ino == self._inode
        return False

    def close(self) -> None:
        # An activated socket belongs to the service manager, and outlives this process.
        if not self._is_socket_activated:
            with suppress(OSError):
                if self._has_original_inode():
                    os.unlink(self.path)
                self.socket.shutdown(socket.SHUT_RDWR)
            self.socket.close()
        with suppress(OSError):
            self._cleanup.close()


def is_socket_activated() -> bool:
    return os.environ.get("LISTEN_PID") == str(os.getpid())


def _prepare_directory(directory: str) -> None:
    """Create `directory`. Raise PermissionError if another user could replace files in it."""
    os.makedirs(directory, mode=0o700, exist_ok=True)
    directory_stat = os.stat(directory)
    is_owner = directory_stat.st_uid == os.geteuid()
    if is_owner and os.path.basename(directory) == paths.APP_NAME:
        os.chmod(directory, 0o700)
    elif not is_owner and directory_stat.st_uid != 0:
        raise PermissionError(f"the directory {directory} belongs to another user")
    elif directory_stat.st_mode & stat.S_IWOTH and not directory_stat.st_mode & stat.S_ISVTX:
        raise PermissionError(f"the directory {directory} is world-writable and not sticky")


def _open_locked_file(path: str) -> int:
    """Take an exclusive flock on `path` without blocking, and return the file descriptor."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    if os.fstat(descriptor).st_uid != os.geteuid():
        os.close(descriptor)
        raise PermissionError(f"the lock file {path} belongs to another user")
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise TracesError("A daemon is already running. `traces-client status` shows it.") from None
    return descriptor


def _remove_stale_socket(path: str) -> None:
    """Remove the socket or symlink that a killed daemon left at `path`."""
    with suppress(FileNotFoundError):
        file_stat = os.lstat(path)
        is_socket = stat.S_ISSOCK(file_stat.st_mode)
        is_symlink = stat.S_ISLNK(file_stat.st_mode)
        if file_stat.st_uid != os.geteuid() or not (is_socket or is_symlink):
            raise FileExistsError("the path exists and is not a socket that you own")
        # The service manager's socket has no lock until it has started a daemon.
        if is_socket and _is_listening(path):
            raise FileExistsError("another process listens on it; see `traces-client status`")
        os.unlink(path)


def _bind_socket(path: str) -> socket.socket:
    _remove_stale_socket(path)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(path)
    os.chmod(path, 0o600)  # before a client can connect
    listener.listen(socket.SOMAXCONN)
    return listener


def _is_listening(path: str) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(1)
        return probe.connect_ex(path) == 0


def notify_systemd(message: str) -> None:
    """Send `message` with the sd_notify protocol, if NOTIFY_SOCKET is set."""
    address = os.environ.get("NOTIFY_SOCKET")
    if not address:
        return
    if address.startswith("@"):  # an abstract socket
        address = f"\0{address[1:]}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify_socket, suppress(OSError):
        notify_socket.sendto(message.encode(), address)
