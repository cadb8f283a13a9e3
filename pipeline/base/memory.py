"""Returns freed memory to the system. By itself, glibc keeps whatever lies below a block that is in use."""

import ctypes
import os
import sys
import time
from collections.abc import Callable

_EVERY_SECONDS = 2
_MOST_SHARE = 0.002  # of the time, since a large heap takes long to walk
_M_ARENA_MAX = -8  # from glibc's malloc.h


def use_one_heap() -> None:
    """Has the threads that start from now on share the main heap, the only one whose top can be trimmed.

    A number of heaps that the environment sets is kept.
    """
    if "MALLOC_ARENA_MAX" not in os.environ and (set_option := _from_glibc("mallopt")) is not None:
        set_option(_M_ARENA_MAX, 1)


class MemoryTrimmer:
    def __init__(self) -> None:
        self._trim = _from_glibc("malloc_trim")
        self._trim_at = 0.0

    def poll(self) -> None:
        if self._trim is not None and time.monotonic() >= self._trim_at:
            began = time.thread_time()
            self._trim(0)
            self._trim_at = time.monotonic() + max(_EVERY_SECONDS, (time.thread_time() - began) / _MOST_SHARE)


def _from_glibc(name: str) -> Callable[..., int] | None:
    return getattr(ctypes.CDLL(None), name, None) if sys.platform == "linux" else None
