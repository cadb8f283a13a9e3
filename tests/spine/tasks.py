"""The app of workers that are real processes. Each start is noted in a file of the current folder."""

import json
import os
import signal
import time
from pathlib import Path

from pipeline import App

STARTS_FILE = "starts.jsonl"
GATE_FILE = "gate"

app = App()


@app.job("note")
def note(name: int | str, seconds: float = 0) -> int:
    with Path(STARTS_FILE).open("a") as starts:
        starts.write(json.dumps({"name": name, "pid": os.getpid(), "at": time.time()}) + "\n")
    time.sleep(seconds)
    return os.getpid()


@app.job("wait_for_gate")
def wait_for_gate(name: int | str, then_fail: bool = False) -> int:
    note(name)
    while not Path(GATE_FILE).exists():
        time.sleep(0.01)
    if then_fail:
        note("failing")
        raise RuntimeError("too late")
    return os.getpid()


@app.job("kill_worker")
def kill_worker() -> None:
    note("killer")
    os.kill(os.getpid(), signal.SIGKILL)
