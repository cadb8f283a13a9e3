"""Sends many jobs, many to a record."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence, Sized
from concurrent.futures import Future
from contextlib import contextmanager, nullcontext
from contextvars import copy_context
from dataclasses import dataclass, field
from typing import Any, TypeVar, overload

from pipeline.base.errors import invalid_option
from pipeline.base.event_loop import acall_hook, call_hook
from pipeline.base.threads import Background
from pipeline.client.connection import Connection
from pipeline.client.handles import Handle
from pipeline.client.link import NotStored
from pipeline.client.sender import Admission, JobSender, explain, hooked, new_send_id
from pipeline.errors import BulkEnqueueFailed, InvalidRequest, Rejected, SetupError, Unavailable
from pipeline.kinds.kind import Kind
from pipeline.kinds.prepared import PreparedJob
from pipeline_state.payloads.avro.encoding import MAX_ITEMS
from pipeline_state.records.commands import Enqueue, EnqueueMany

R = TypeVar("R")

_CHUNK_JOBS = 500
_CHUNK_BYTES = 262_144
_CHUNK_SECONDS = 0.05  # a slow iterator's jobs do not wait for a full chunk
_MOST_CHUNKS_IN_FLIGHT = 16
_JOB_OVERHEAD_BYTES = 128


@dataclass
class _Chunk:
    queue: str
    jobs: list[tuple[int, PreparedJob[Any]]] = field(default_factory=list)  # with its index in the handles
    records: list[Enqueue] = field(default_factory=list)
    size_bytes: int = 0


def send_bulk(
    sender: JobSender,
    jobs: Iterable[PreparedJob[R]],
    *,
    atomic: bool,
    loop: asyncio.AbstractEventLoop | None = None,
) -> Sequence[Handle[R]]:
    """Sends the jobs and waits for the broker. Async hooks run on `loop`, if the caller has one."""
    bulk = _Bulk(sender, atomic=atomic)
    may_linger = not atomic and not isinstance(jobs, Sized) and sender.connection.substitute is None
    try:
        with bulk.flushing() if may_linger else nullcontext():
            for job in after_hooks("enqueue_many", sender, jobs, loop):
                with bulk.lock:
                    bulk.add(job)
    except Exception as error:
        if not atomic:  # like a loop of single enqueues, it keeps what came before the error
            bulk.finish()
            try:
                bulk.outcome()
            except BulkEnqueueFailed as failure:
                raise failure from error
        raise
    bulk.finish()
    return bulk.outcome()


def after_hooks(
    caller: str, sender: JobSender, jobs: Iterable[PreparedJob[R]], loop: asyncio.AbstractEventLoop | None
) -> Iterator[PreparedJob[R]]:
    for given in jobs:
        if not isinstance(given, PreparedJob):
            raise invalid_option(caller, "prepared jobs", given, "Use kind.prepare(...) for each.")
        job = given
        for hook in sender.hooks:
            if loop is None:
                job = hooked(call_hook(hook, job))
            else:
                job = hooked(asyncio.run_coroutine_threadsafe(acall_hook(hook, job), loop).result())
        yield job


class _Bulk:
    def __init__(self, sender: JobSender, *, atomic: bool) -> None:
        self._sender, self._atomic = sender, atomic
        self._link = sender.connection.link
        self._admit = Admission(self._link).admit
        self._send_id, self._seen_ids = new_send_id(), set[str]()
        self._handles: HandleList[Any] = HandleList(sender.connection, self._send_id)
        self._open: dict[str, _Chunk] = {}
        self._flush_at = time.monotonic() + _CHUNK_SECONDS
        self._in_flight: deque[tuple[_Chunk, Future[None], float]] = deque()
        self._unstored: set[int] = set()
        self._doubtful: list[PreparedJob[Any]] = []
        self._unsent: list[PreparedJob[Any]] = []
        self._rejected: list[tuple[PreparedJob[Any], Rejected]] = []
        self._failure: NotStored | None = None
        self.lock = threading.Lock()

    @contextmanager
    def flushing(self) -> Iterator[None]:
        """Sends open chunks in the background, since an iterator may block for long before its next job."""
        background, context = Background(), copy_context()  # the trace context is the caller's

        def flush_if_due() -> None:
            with self.lock:
                if time.monotonic() > self._flush_at:
                    context.run(self._flush)

        background.repeat("bulk", flush_if_due, _CHUNK_SECONDS)
        try:
            yield
        finally:
            background.stop()
        background.check()

    def add(self, job: PreparedJob[Any]) -> None:
        if self._failure is not None:  # each further chunk would only wait out a timeout of its own
            self._unsent.append(job)
            return
        job_id = job.id
        send_id = new_send_id() if job_id in self._seen_ids else self._send_id  # a repeat is a duplicate
        self._seen_ids.add(job_id)
        try:
            record = self._admit(job._record, send_id)
        except Rejected as error:
            self._rejected.append((job, error))
            return
        except (SetupError, Unavailable) as error:
            self._failure = explain(error, self._link)
            self._unsent.append(job)
            return
        queue = record.queue or ""
        size_bytes = _JOB_OVERHEAD_BYTES + len(record.payload or b"")
        if record.custom:
            size_bytes += len(str(record.custom))
        chunk = self._open.get(queue)
        if chunk is not None and not self._atomic and chunk.size_bytes + size_bytes > _CHUNK_BYTES:
            self._send(self._open.pop(queue))
            chunk = None
        if chunk is None:
            chunk = self._open[queue] = _Chunk(queue)
        chunk.jobs.append((self._handles.add(queue, job_id, send_id, job.kind), job))
        chunk.records.append(record)
        chunk.size_bytes += size_bytes
        if not self._atomic and (len(chunk.records) >= _CHUNK_JOBS or time.monotonic() > self._flush_at):
            self._flush()

    def finish(self) -> None:
        if self._atomic:
            self._check_atomic()
        self._flush()
        while self._in_flight:
            self._await_oldest()

    def outcome(self) -> Sequence[Handle[Any]]:
        doubtful = self._doubtful + self._unsent
        if not doubtful and not self._rejected:
            return self._handles
        stored = self._handles.without(self._unstored)
        parts = [f"{len(stored):,} jobs are stored."]
        if self._rejected:
            parts.append(f"{len(self._rejected):,} were rejected, the first because {self._rejected[0][1]}.")
        if doubtful:
            parts.append(f"{len(doubtful):,} have no acknowledgement, and are safe to send again.")
            parts.append(str(self._failure or "The bulk is atomic, so none was sent."))
        raise BulkEnqueueFailed(" ".join(parts), stored=stored, doubtful=doubtful, rejected=self._rejected)

    def _check_atomic(self) -> None:
        if len(self._open) > 1:
            raise InvalidRequest(f"an atomic bulk goes to one queue, but this one names {sorted(self._open)}")
        for chunk in self._open.values():
            limit = self._link.policies().policies.limits.max_message_bytes
            if len(chunk.records) > MAX_ITEMS or chunk.size_bytes > limit + _JOB_OVERHEAD_BYTES:
                raise InvalidRequest(
                    f"an atomic bulk is one record, of at most {MAX_ITEMS:,} jobs and {limit:,} bytes, but "
                    f"this one has {len(chunk.records):,} jobs and about {chunk.size_bytes:,} bytes: split it"
                )

    def _flush(self) -> None:
        while self._open:
            self._send(self._open.pop(next(iter(self._open))))
        self._flush_at = time.monotonic() + _CHUNK_SECONDS

    def _send(self, chunk: _Chunk) -> None:
        if len(self._in_flight) >= _MOST_CHUNKS_IN_FLIGHT:
            self._await_oldest()
        if self._failure is not None or (self._atomic and self._rejected):
            self._give_up(chunk)
            return
        stored = self._link.store(chunk.queue, EnqueueMany(chunk.records, self._atomic))
        self._in_flight.append((chunk, stored, time.monotonic() + self._sender.timeout_seconds))

    def _await_oldest(self) -> None:
        chunk, stored, deadline = self._in_flight.popleft()
        try:
            stored.result(deadline - time.monotonic())
        except (NotStored, TimeoutError) as error:
            self._failure = self._failure or explain(error, self._link)
            self._give_up(chunk)

    def _give_up(self, chunk: _Chunk) -> None:
        self._unstored.update(index for index, _ in chunk.jobs)
        self._doubtful.extend(job for _, job in chunk.jobs)


class HandleList(Sequence[Handle[R]]):
    """Makes each handle when it is asked for, so that a million cost little more than their ids."""

    def __init__(self, connection: Connection, send_id: int) -> None:
        self._connection = connection
        self._send_id = send_id
        self._resends: dict[int, int] = {}  # by position: the send ids that are not the bulk's
        self._queues: list[str] = []
        self._ids: list[str] = []
        self._kinds: list[Kind[..., Any] | None] = []

    def add(self, queue: str, job_id: str, send_id: int, kind: Kind[..., Any] | None) -> int:
        if send_id != self._send_id:
            self._resends[len(self._ids)] = send_id
        self._queues.append(queue)
        self._ids.append(job_id)
        self._kinds.append(kind)
        return len(self._ids) - 1

    def without(self, indexes: Collection[int]) -> Sequence[Handle[R]]:
        return [self[index] for index in range(len(self)) if index not in indexes] if indexes else self

    def __len__(self) -> int:
        return len(self._ids)

    @overload
    def __getitem__(self, index: int) -> Handle[R]: ...

    @overload
    def __getitem__(self, index: slice) -> list[Handle[R]]: ...

    def __getitem__(self, index: int | slice) -> Handle[R] | list[Handle[R]]:
        if isinstance(index, slice):
            return [self[position] for position in range(len(self))[index]]
        position = range(len(self))[index]
        send_id = self._resends.get(position, self._send_id)
        return Handle(self._connection, self._queues[index], self._ids[index], send_id, self._kinds[index])

    def __repr__(self) -> str:
        return f"<{len(self):,} handles>"
