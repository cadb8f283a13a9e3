"""A process of `--pool processes`, and its messages. It runs one job at a time, as its parent tells it."""

import os
import signal
import sys
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import Any

from msgspec import Struct, msgpack

from pipeline.app import App
from pipeline.base.event_loop import call_hook, wait_for
from pipeline.base.streams import flush_output
from pipeline.base.threads import log_failure, start_thread
from pipeline.base.traces import failure_of
from pipeline.blobs import BlobStore
from pipeline.current import JobInterrupted
from pipeline.errors import PipelineError
from pipeline.loading import load_app
from pipeline.logs import LogFormat, log_to_stderr
from pipeline.worker.execution import endings
from pipeline.worker.execution.executor import Executor
from pipeline.worker.execution.flow_call import RunWriter
from pipeline.worker.execution.handlers_process import prepare_for_handlers
from pipeline.worker.protocol.run import Run, RunProgress, is_beginning
from pipeline_state.records.commands import EntryWrite, Outcome
from pipeline_state.records.messages import OfferedJob

STOP_SIGNAL = signal.SIGUSR2  # tells a child to stop its run
STORED, NOT_STORED = b"1", b"0"

_PROGRESS_EVERY_SECONDS = 0.1


class Setup(Struct):
    app_path: str
    settings: dict[str, Any]
    logging: tuple[LogFormat, str]


class Task(Struct):
    job: OfferedJob
    queue: str
    started_at: int | None


class Update(Struct):
    """From the child. The first says that it is ready, unless it has a problem."""

    problem: str | None = None
    process_id: int = 0
    progress: RunProgress | None = None
    outcome: Outcome | None = None
    writes: tuple[EntryWrite, ...] = ()
    awaits_broker: bool = (
        False  # the worker answers with `STORED`, or with `NOT_STORED` if the run is stopped
    )


class _Child:
    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe
        self._sending = threading.Lock()
        self._run: Run | None = None
        self._is_stopped = False  # it gets no job after that
        # With no write, the future ends once all before it are passed on.
        self._writes: SimpleQueue[tuple[EntryWrite | None, Future[None] | None]] = SimpleQueue()

    def serve(self) -> None:
        setup = msgpack.decode(self._pipe.recv_bytes(), type=Setup)
        start_thread("progress", self._pass_on_progress, _exit_for)
        try:
            app, executor = _start(setup, self._write)
        except Exception as error:
            self._send(Update(str(error) if isinstance(error, PipelineError) else failure_of(error).trace))
            return
        if app._catalog.flows():
            start_thread("journal", self._pass_on_writes, _exit_for)
        signal.signal(STOP_SIGNAL, self._stop)
        self._send(Update(process_id=os.getpid()))
        while message := self._pipe.recv_bytes():
            task = msgpack.decode(message, type=Task)
            run = Run(task.job, task.queue, 0)
            run.started_at = task.started_at
            outcome = self._execute(executor, run)
            flush_output()
            if task.job.journal is not None:
                self._writes.put((None, passed_on := Future[None]()))
                passed_on.result()
            self._send(Update(outcome=outcome))
        for hook in app._catalog.on_shutdown:
            call_hook(hook)

    def _execute(self, executor: Executor, run: Run) -> Outcome:
        with suppress(JobInterrupted):
            try:
                self._run = run
                if not self._is_stopped:
                    if executor.is_async(run.job):
                        return wait_for(executor.aexecute(run))
                    return copy_context().run(executor.execute, run)
            finally:
                self._run = None
        # The worker knows why it stopped the run. This counts only if the handler raised it by itself.
        return endings.failed(run, JobInterrupted())

    def _stop(self, _number: int, _frame: object) -> None:
        """Handles the signal to stop: it cancels an async handler, and raises inside a sync one."""
        was_stopped, self._is_stopped = self._is_stopped, True
        if (run := self._run) is not None and not was_stopped:
            run.stop_reason = "asked"
            if (interrupt := run.interrupt) is not None:
                interrupt()
            else:
                raise JobInterrupted("the job timed out, was cancelled, or must be handed back")

    def _write(self, run: Run, write: EntryWrite, stored: Future[None] | None) -> None:
        """Leaves a write to another thread, since a stop may be raised in this one half way through it."""
        if run is not self._run:
            return
        if is_beginning(write) and stored is None:  # it is short, and must outlive a crash in the step
            self._send(Update(writes=(write,)))
        else:
            self._writes.put((write, stored))

    def _pass_on_writes(self) -> None:
        """It alone reads the pipe during a run."""
        while True:
            batch = [self._writes.get()]
            while not self._writes.empty():
                batch.append(self._writes.get())
            writes = tuple(write for write, _ in batch if write is not None)
            # Once the run has ended, its outcome need not wait for the broker.
            awaited = [stored for _, stored in batch if stored] if len(writes) == len(batch) else []
            with suppress(EOFError, OSError):  # the worker is gone, and the reaper ends this process
                if writes:
                    self._send(Update(writes=writes, awaits_broker=bool(awaited)))
                if awaited and self._pipe.recv_bytes() == STORED:
                    for stored in awaited:
                        stored.set_result(None)
            for write, passed_on in batch:
                if write is None and passed_on is not None:
                    passed_on.set_result(None)

    def _pass_on_progress(self) -> None:
        while True:
            time.sleep(_PROGRESS_EVERY_SECONDS)
            with self._sending, suppress(OSError):
                if (run := self._run) is not None and run.progress != run.reported_progress:
                    run.reported_progress = run.progress
                    self._pipe.send_bytes(msgpack.encode(Update(progress=run.progress)))

    def _send(self, update: Update) -> None:
        with self._sending:
            self._pipe.send_bytes(msgpack.encode(update))


def _exit_for(error: BaseException) -> None:
    """Ends a child that has lost a thread. The worker fails its run, as after any crash, and replaces it."""
    try:
        log_failure(error)
    finally:
        os._exit(1)


def _start(setup: Setup, writer: RunWriter) -> tuple[App, Executor]:
    log_to_stderr(*setup.logging)
    app = load_app(setup.app_path)
    app._configure(**setup.settings)
    for hook in app._catalog.on_startup:
        call_hook(hook)
    blob_store = app.settings.blob_store
    executor = Executor(app._catalog, writer, None if blob_store is None else BlobStore(blob_store))
    executor.adopt_tracing()
    return app, executor


if __name__ == "__main__":
    prepare_for_handlers()
    os.set_inheritable(int(sys.argv[1]), False)
    with suppress(EOFError, ConnectionError):
        _Child(Connection(int(sys.argv[1]))).serve()
