"""An app for workers in processes of their own. It leaves its trail in the current folder."""

import ctypes
import os
import signal
import time
from pathlib import Path

from pipeline import App, current_job

app = App()


def note(*words):
    with Path("trail").open("a") as file:
        file.write(" ".join(map(str, words)) + "\n")


def trail(folder, event):
    """The other words of each line about this event."""
    lines = (folder / "trail").read_text().splitlines() if (folder / "trail").exists() else []
    return [line.partition(" ")[2] for line in lines if line.split()[0] == event]


@app.on_startup
async def start_up():
    note("startup", os.getpid())


@app.on_shutdown
def shut_down():
    note("shutdown", os.getpid())


@app.around_job
def record(job):
    note("start", job.id)
    yield


@app.job("where")
async def where() -> int:
    return os.getpid()


@app.job("spin")
def spin(seconds: int) -> None:
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        pass


@app.job("block_loop")
async def block_loop(seconds: int) -> None:
    time.sleep(seconds)  # noqa: ASYNC251


@app.job("hold_gil")
def hold_gil(seconds: int) -> None:
    ctypes.PyDLL(None).sleep(seconds)


@app.job("block")
def block() -> None:
    note("blocked", os.getpid())
    current_job().progress(1, 2)
    time.sleep(3600)


@block.rollback
def unblock() -> None:
    note("rollback", current_job().id)


@app.job("crash_once")
def crash_once() -> None:
    if not current_job().attempts:
        os.kill(os.getpid(), signal.SIGKILL)


@app.job("await_file")
def await_file(name: str) -> None:
    while not Path(name).exists():
        time.sleep(0.01)


@app.job("fatal")
def fatal() -> None:
    os.kill(os.getpid(), signal.SIGKILL)


@fatal.rollback
def undo_fatal() -> None:
    note("rollback", current_job().id)
