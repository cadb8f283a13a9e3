"""The threads of a processor or a worker share one of glibc's heaps."""

import os
import platform
import subprocess
import sys

import pytest

# `malloc_stats` prints a heading for each heap.
PROGRAM = """
import ctypes, threading
from pipeline.base.memory import use_one_heap
use_one_heap()
all_have_started = threading.Barrier(5)
for _ in range(4):
    threading.Thread(target=lambda: (bytearray(10_000), all_have_started.wait())).start()
all_have_started.wait()
ctypes.CDLL(None).malloc_stats()
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc has these heaps")
@pytest.mark.parametrize(("chosen", "heaps"), [({}, 1), ({"MALLOC_ARENA_MAX": "3"}, 3)])
def test_threads_share_one_heap_unless_the_environment_chooses(chosen, heaps):
    others = {name: value for name, value in os.environ.items() if name != "MALLOC_ARENA_MAX"}
    ran = subprocess.run(
        [sys.executable, "-c", PROGRAM], env=others | chosen, capture_output=True, text=True, check=True
    )
    assert ran.stderr.count("Arena ") == heaps
