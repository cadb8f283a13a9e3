"""The app that the workers run. Handlers follow their scripts, and log their runs to a file."""

import asyncio
import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from faults.checker.evidence import HandlerRun
from faults.workload import PLAIN_TYPE, ROLLBACK_TYPE, Script
from pipeline import App, Cancel, Fail, Snooze, current_job

RUNS_VARIABLE = "CHAOS_RUNS_FILE"

_LOOK_MS = 50

app = App()


class PlannedError(Exception):
    pass


@app.job(PLAIN_TYPE)
def plain(script: dict[str, Any]) -> int:
    with _logged(script, is_rollback=False) as pauses:
        for seconds in pauses:
            time.sleep(seconds)
    return current_job().token


@app.job(ROLLBACK_TYPE)
async def undoable(script: dict[str, Any]) -> int:
    with _logged(script, is_rollback=False) as pauses:
        for seconds in pauses:
            await asyncio.sleep(seconds)
    return current_job().token


@undoable.rollback
async def undo(script: dict[str, Any]) -> None:
    with _logged(script, is_rollback=True) as pauses:
        for seconds in pauses:
            await asyncio.sleep(seconds)


def now_ms() -> int:
    return time.time_ns() // 1_000_000


@contextmanager
def _logged(fields: dict[str, Any], *, is_rollback: bool) -> Iterator[Iterator[float]]:
    """A run's last line counts. There is one after each pause, since the process may die at any time."""
    script, job, path = msgspec.convert(fields, Script), current_job(), Path(os.environ[RUNS_VARIABLE])
    run = HandlerRun(job.id, job.token, path.stem, job.attempts, job.snoozes, is_rollback, now_ms(), 0)

    def write() -> None:
        run.ended, run.was_asked_to_stop = now_ms(), job.cancelled
        with path.open("ab", buffering=0) as file:
            file.write(msgspec.json.encode(run) + b"\n")

    def pauses() -> Iterator[float]:
        ends_at = run.began + script.duration_ms
        while (left_ms := ends_at - now_ms()) > 0 and (script.is_stubborn or not job.cancelled):
            yield min(left_ms, _LOOK_MS) / 1000
            write()

    write()
    if script.kills_worker and not is_rollback:
        os.kill(os.getpid(), signal.SIGKILL)
    try:
        yield pauses()
        run.ending = script.ending(job.attempts, job.snoozes, is_rollback=is_rollback)
    finally:
        write()
    match run.ending:
        case "failed":
            raise PlannedError(job.token)
        case "failed_permanently":
            raise Fail(str(job.token))
        case "snoozed":
            raise Snooze(f"{script.wait_ms}ms")
        case "cancelled":
            raise Cancel("as planned")
