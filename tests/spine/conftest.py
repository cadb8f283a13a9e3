import json
import threading
from pathlib import Path

import pytest

from tests.spine import tasks
from tests.spine.wire import PATIENCE_SECONDS, Wire
from tests.support import wait_until

ROOT = Path(__file__).parents[2]


class WorkerProcesses:
    """Real workers for `tasks.py`, and what they have started."""

    def __init__(self, spawn, folder):
        self._spawn, self._folder = spawn, folder

    def start(self, queue, *flags):
        arguments = ("worker", "tests.spine.tasks:app", "--queues", queue, *flags)
        return self._spawn(*arguments, env={"PYTHONPATH": str(ROOT)})

    def starts(self, at_least=0):
        file = self._folder / tasks.STARTS_FILE
        file.touch()
        wait_until(
            lambda: file.read_text().count("\n") >= at_least,
            f"{at_least} jobs have started",
            timeout_seconds=PATIENCE_SECONDS,
        )
        return [json.loads(line) for line in file.read_text().split("\n")[:-1]]

    def names(self):
        return [start["name"] for start in self.starts()]

    def open_gate(self):
        (self._folder / tasks.GATE_FILE).touch()


@pytest.fixture
def workers(spawn, tmp_path):
    return WorkerProcesses(spawn, tmp_path)


@pytest.fixture
def wire(settings):
    return Wire(settings)


@pytest.fixture
def gate():
    """An event for handlers to block on. It is set when the test ends, so that no thread is left behind."""
    event = threading.Event()
    yield event
    event.set()
