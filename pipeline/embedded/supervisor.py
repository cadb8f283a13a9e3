"""A script that runs one command, and ends it when the process that owns it has gone.

    python supervisor.py OWNER_PID LOCK_FILE GRACE_SECONDS COMMAND...

It prints the command's process id, and sends the command's output to its own standard error. It holds
LOCK_FILE for as long as the command lives. SIGTERM stops the command, by force after the grace.

It watches its parent's id because the alternatives fail: Linux's parent-death signal fires when the starting
*thread* ends, and a pipe stays open in the owner's forked children. It imports only the standard library.
"""

import ctypes
import fcntl
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

POLL_SECONDS = 0.1
PR_SET_PDEATHSIG = 1


def supervise(owner_pid: int, grace_seconds: float, command: list[str]) -> int:
    signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda received, _frame: signals.append(received))

    child = subprocess.Popen(command, stdout=sys.stderr, preexec_fn=_die_with_supervisor)  # noqa: PLW1509
    try:
        print(child.pid, flush=True)
        while child.poll() is None and not signals and os.getppid() == owner_pid:
            with suppress(subprocess.TimeoutExpired):
                child.wait(POLL_SECONDS)
        child.terminate()
        child.send_signal(signal.SIGCONT)  # A frozen process would never see the request.
        with suppress(subprocess.TimeoutExpired):
            child.wait(grace_seconds)
    finally:
        child.kill()
    status = child.wait()
    return status if status >= 0 else 128 - status


def _die_with_supervisor() -> None:
    """Covers the killing of owner and supervisor together. Safe here, where there is only one thread."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


if __name__ == "__main__":
    owner, lock_file, grace, *arguments = sys.argv[1:]
    with Path(lock_file).open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        sys.exit(supervise(int(owner), float(grace), arguments))
