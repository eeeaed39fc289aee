"""Configures the C library's memory allocator for a long-running process with many threads."""

import ctypes
import sys

M_ARENA_MAX = -8  # a parameter of glibc's `mallopt`


def use_single_arena() -> None:
    """Let all threads reuse each other's freed memory. Call this before starting a thread.

    By default glibc has up to 8 arenas per core, and each keeps the peak of its threads' queries.
    """
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(M_ARENA_MAX, 1)
