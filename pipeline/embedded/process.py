"""A child process that cannot outlive this one. `supervisor.py` is the other half."""

import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pipeline.errors import SetupError

STOP_GRACE_SECONDS = 15
SUPERVISOR = Path(__file__).with_name("supervisor.py")


class SupervisedProcess:
    def __init__(self, command: Sequence[str], *, log_file: Path, lock_file: Path) -> None:
        arguments = [str(os.getpid()), str(lock_file), str(STOP_GRACE_SECONDS), *command]
        with log_file.open("ab") as log:
            self._supervisor = subprocess.Popen(
                [sys.executable, "-I", "-S", str(SUPERVISOR), *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                # Ctrl-C then reaches only the owner, which can stop the broker's clients before the broker.
                start_new_session=True,
            )
        assert self._supervisor.stdout is not None
        try:
            with self._supervisor.stdout as output:
                self.pid = int(output.readline())
        except ValueError:
            self.stop()
            raise SetupError(f"{command[0]} could not be run. The reason is in {log_file}.") from None
        except BaseException:
            self.stop()
            raise

    def wait(self, timeout_seconds: float | None = None) -> int | None:
        """Returns the exit status, or None if the process still runs after the timeout."""
        try:
            return self._supervisor.wait(timeout_seconds)
        except subprocess.TimeoutExpired:
            return None

    def stop(self) -> None:
        """Returns once the process is gone. An interruption, such as a second Ctrl-C, skips the grace."""
        self._supervisor.terminate()
        try:
            self.wait(STOP_GRACE_SECONDS + 5)
        finally:
            if self._supervisor.poll() is None:
                # macOS refuses to signal a group whose members have all just exited.
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(self._supervisor.pid, signal.SIGKILL)
                self._supervisor.wait()
