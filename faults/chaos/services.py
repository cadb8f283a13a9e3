"""Processors and workers as `pipeline` commands, started again when they exit, as an orchestrator would."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from faults.chaos.app import RUNS_VARIABLE, now_ms
from faults.checker.evidence import Span
from pipeline.embedded.process import SupervisedProcess


@dataclass
class Life:
    """One process, from its start to its exit."""

    process: SupervisedProcess
    log_file: Path
    runs_file: Path
    began: int
    freezes: list[Span] = field(default_factory=list)
    was_signalled: bool = False  # to end
    has_hung: bool = False  # after SIGTERM, with no fault to explain it


class Service:
    def __init__(self, name: str, folder: Path, arguments: Sequence[str], variables: dict[str, str]) -> None:
        self.name, self._folder, self._arguments = name, folder, arguments
        self.state_dir = folder / f"{name}-state"
        self._variables = variables | {
            "PIPELINE_STATE_DIR": str(self.state_dir),
            "PIPELINE_KAFKA__CLIENT_ID": name,  # the proxy knows it by this
            "PYTHONPATH": os.pathsep.join(sys.path),
        }
        self.lives: list[Life] = []
        self.in_use = threading.Lock()  # by a fault, or by whoever starts it

    @property
    def is_running(self) -> bool:
        return bool(self.lives) and self.lives[-1].process.wait(0) is None

    def start(self) -> None:
        """Does nothing if it runs."""
        if self.is_running:
            return
        stem = self._folder / f"{self.name}-life-{len(self.lives) + 1}"
        log_file, runs_file = stem.with_suffix(".log"), stem.with_suffix(".runs")
        runs_file.touch()
        variables = (
            f"{name}={value}" for name, value in {**self._variables, RUNS_VARIABLE: runs_file}.items()
        )
        command = ["env", *variables, sys.executable, "-m", "pipeline", *self._arguments, "--log-format=json"]
        process = SupervisedProcess(command, log_file=log_file, lock_file=self._folder / f"{self.name}.lock")
        self.lives.append(Life(process, log_file, runs_file, now_ms()))

    def end(self, number: signal.Signals, patience_seconds: float | None = None) -> bool:
        """Whether it exited in time."""
        if not self.is_running:
            return True
        self.lives[-1].was_signalled = True
        self._signal(number)
        return self.lives[-1].process.wait(patience_seconds) is not None

    def stop(self, patience_seconds: float, is_excused: Callable[[], bool] = lambda: False) -> bool:
        """Whether it obeyed SIGTERM in time. If not, it is killed."""
        if self.end(signal.SIGTERM, patience_seconds):
            return True
        self.lives[-1].has_hung = not is_excused()
        self.end(signal.SIGKILL)
        return False

    @contextmanager
    def frozen(self) -> Iterator[None]:
        began = now_ms()
        self._signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._signal(signal.SIGCONT)
            self.lives[-1].freezes.append(Span(began, now_ms()))

    def _signal(self, number: signal.Signals) -> None:
        if self.is_running:
            with suppress(ProcessLookupError):
                os.kill(self.lives[-1].process.pid, number)
