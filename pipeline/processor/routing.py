"""Reads input records, and gives each to its home: this shard's rules, or another shard.

Kafka clients disagree on partitioning, so a record's home is computed from its content.
"""

import logging
from collections.abc import Sequence
from contextlib import suppress
from operator import attrgetter

from msgspec import DecodeError, msgpack
from msgspec.structs import replace

from pipeline.processor.host import Host, consult
from pipeline.processor.incoming import Headers, Incoming
from pipeline.processor.outgoing import Outgoing
from pipeline.processor.schema_wait import SchemaWait
from pipeline.wire.codec import SCHEMA_HEADER, SchemaPending, Unreadable
from pipeline.wire.topics import URGENT_HEADERS, home_shard
from pipeline_state.commands.children import jobs_of
from pipeline_state.engine import Command, Engine
from pipeline_state.model.recorder import FACT_BYTES
from pipeline_state.records.commands import (
    MAX_TRACE_HEADER_BYTES,
    Control,
    Deadline,
    Enqueue,
    EnqueueMany,
    Origin,
    ReplyTo,
    Report,
    Request,
    Signal,
    Tick,
    WakeUp,
)
from pipeline_state.records.flows import Link
from pipeline_state.records.outbox import Handover
from pipeline_state.records.rejections import invalid, quoted
from pipeline_state.records.schedules import ScheduleForward, ScheduleRequest
from pipeline_state.rules.limits import check_queue

# On `forwarded`: where the record first arrived, and which jobs of a bulk are meant.
ROUTE_HEADER = "pipeline-route"
# On a signal that an import has carried over: when it was first appended, so that it is still in time.
APPENDED_HEADER = "pipeline-appended-at"
Route = tuple[Origin, list[int] | None]

# Half of a topic's spare room. The rest is for the route.
_ENVELOPE_BYTES = 2**19
_ON_ENQUEUE = (Enqueue, EnqueueMany, Request, Handover, ScheduleRequest, Signal, Deadline)
_MOST_GATHERED_BYTES = 2048
_QUEUE = attrgetter("queue")

log = logging.getLogger("pipeline.processor")


class Router:
    def __init__(self, shard: int, host: Host, engine: Engine) -> None:
        self._shard, self._host, self._engine = shard, host, engine
        self._codec, self._topics, self._shards = host.codec, host.topics, host.shards
        topics = host.topics
        self._expected: dict[str, tuple[type[Command], ...]] = {
            topics.enqueue: _ON_ENQUEUE,
            topics.forwarded: (*_ON_ENQUEUE, ScheduleForward),
            topics.links: (Link,),
            topics.outcomes: (Report, Tick),
            topics.control: (Control,),
            **dict.fromkeys(topics.delays.values(), (WakeUp,)),
        }
        self._has_warned_of_keys = False
        self.schema_wait = SchemaWait(shard, engine, host.codec.directory)
        self._schemas: dict[bytes, str] = {}  # of the Avro payloads in the record at hand
        self._jobs: list[Enqueue] = []
        self._origins: list[Origin] = []  # of those jobs
        self.forwards: list[Outgoing] = []
        self.originals: list[tuple[Origin, bytes | None]] = []  # of this step, in case they are rejected

    def route(self, record: Incoming, parked_as: int | None = None) -> bool:
        """Handles, forwards or parks a record. False, with nothing changed, if it cannot be parked."""
        if record.lost is not None or record.gap_from is not None:
            self.finish()
        if record.lost is not None or record.is_routed:
            if record.gap_from is not None:
                self._report_gap(record)
            if record.lost is not None:
                self._report_loss(record.lost, Origin(*record[:4]))
            return True
        outcome: Command | Unreadable
        try:
            outcome = self._read(record, parked_as)
        except SchemaPending as pending:
            # A link is never parked, since a cancel could overtake its start.
            if record.topic == self._topics.links or not self.schema_wait.park(
                record, pending.header, parked_as
            ):
                return False
            outcome = pending
        except Unreadable as error:
            outcome = error
        if record.gap_from is not None:
            self._report_gap(record)
        if not isinstance(outcome, SchemaPending):
            self._deliver(record, outcome)
        return True

    def route_early(self, record: Incoming) -> bool:
        """Handles an urgent record before its turn. False, with nothing changed, if it must wait for that."""
        if self.schema_wait.parking.lines:
            return False
        try:
            command = self._read(record, None)
        except Unreadable:
            return False
        if self._home_of(command) != self._shard or not self._engine.let_overtake(command):
            return False
        self._deliver(record, command)
        return True

    def resume_parked(self) -> None:
        for record, number in self.schema_wait.released():
            self.route(record, number)
        self.finish()

    def finish(self) -> None:
        """Hands over the single enqueues that `route` has gathered. Call it after a feed's last record."""
        if self._jobs:
            jobs, origins, self._jobs, self._origins = self._jobs, self._origins, [], []
            self._engine.spend(-FACT_BYTES * len(jobs))
            consult(self._engine, self._engine.handle_neighbours(jobs, origins), self._host)

    def _deliver(self, record: Incoming, command: Command | Unreadable) -> None:
        origin, items = self._route_of(record)
        if isinstance(command, Signal):
            origin = _as_first_appended(origin, record.headers)
        self.originals.append((origin, record.value))
        self._engine.spend(64 + len(record.value or b"") // 4)
        if type(command) is Enqueue and self._gather(record, command, origin):
            return
        self.finish()
        match command:
            case Unreadable():
                self._refuse(record, origin, command)
            case EnqueueMany() if not command.atomic:
                self._split(
                    record, origin, command.jobs, range(len(command.jobs)) if items is None else items
                )
            case _ if (home := self._home_of(command)) != self._shard:
                self._forward(record, home, (origin, None), [command] if isinstance(command, Enqueue) else [])
            case _:
                self._handle(command, origin)

    def _gather(self, record: Incoming, job: Enqueue, origin: Origin) -> bool:
        """Keeps a small enqueue back, so that those of one producer's batch are admitted as a bulk is."""
        is_bare = not record.headers or record.headers == URGENT_HEADERS
        if not is_bare or self._schemas or len(record.value or b"") > _MOST_GATHERED_BYTES:
            return False
        if home_shard(job.queue or "", self._shards) != self._shard:
            return False
        if self._origins and self._origins[0].at != origin.at:
            self.finish()
        self._jobs.append(job)
        self._origins.append(origin)
        self._engine.spend(FACT_BYTES)  # until its fact counts
        return True

    def _handle(self, command: Command, origin: Origin, items: Sequence[int] | None = None) -> None:
        consult(self._engine, self._engine.handle(command, origin, items, self._schemas), self._host)

    def _read(self, record: Incoming, parked_as: int | None) -> Command:
        limit = self._engine.policies().policies.limits.max_message_bytes + _ENVELOPE_BYTES
        # What a processor wrote was within the limit of its time, and nobody would send it again.
        if (size := len(record.value or b"")) > limit and record.topic not in (
            self._topics.forwarded,
            self._topics.links,
        ):
            raise Unreadable(
                f"The record has {size:,} bytes, and {limit:,} is the most. "
                "Send less, or raise max_message_bytes."
            )
        if self.schema_wait.parking.lines:
            self.schema_wait.keep_order(record, parked_as)
        command = self._decode(record)
        reply_to: ReplyTo | None = getattr(command, "reply_to", None)
        if reply_to is not None and not self._topics.may_reply_to(reply_to.topic):
            raise Unreadable(
                f"reply_to must name a topic that starts with {self._topics.replies}, "
                f"but names {quoted(reply_to.topic)}.",
                {name: getattr(command, name, None) for name in ("id", "queue", "type")},
            )
        if isinstance(command, Enqueue):
            command = self._with_queue(command, record.at) if command.queue is None else command
            self._find_schemas([command], parked_as)
        elif isinstance(command, EnqueueMany):
            command = replace(command, jobs=self._prepared(command.jobs, record.at, parked_as))
        elif isinstance(command, Link) and self._engine.policies().types.reading_payload:
            with suppress(ValueError):  # the engine rejects it
                self._find_schemas(jobs_of(command), parked_as)
        elif isinstance(command, Handover):
            self._find_schemas([row.job for row in command.rows], parked_as)
        return command

    def _decode(self, record: Incoming) -> Command:
        """A bug in reading one record must not stop its shard for good."""
        try:
            return self._codec.decode(record.value, self._expected[record.topic], record.headers)
        except (Unreadable, MemoryError):
            raise
        except Exception as error:
            message = f"The processor could not read this, which is a bug in pipeline: {error!r}"
            log.exception("%s", message, extra={"event": "set_aside", "shard": self._shard})
            raise Unreadable(message) from error

    def _prepared(self, jobs: list[Enqueue], at: int, parked_as: int | None) -> list[Enqueue]:
        if None in map(_QUEUE, jobs):
            jobs = [self._with_queue(job, at) if job.queue is None else job for job in jobs]
        self._find_schemas(jobs, parked_as)
        return jobs

    def _find_schemas(self, jobs: list[Enqueue], parked_as: int | None) -> None:
        if self._engine.policies().types.reading_payload:
            self._schemas = self.schema_wait.payload_schemas(jobs, parked_as)

    def _with_queue(self, job: Enqueue, at: int) -> Enqueue:
        """Fixes a job's queue before the rules see it, since newer policies could name another shard's."""
        policies = self._engine.policies()
        policy = policies.for_queue(policies.queue_of(job))
        allowed = policy.allowed_job_types
        if check_queue(policy) is not None or (allowed is not None and job.type not in allowed):
            consult(self._engine, self._engine.catch_up(at), self._host)
        return replace(job, queue=self._engine.policies().queue_of(job))

    def _home_of(self, command: Command) -> int:
        match command:
            case Enqueue():
                return home_shard(self._engine.policies().queue_of(command), self._shards)
            case EnqueueMany() if command.jobs:
                return self._home_of(command.jobs[0])
            case Handover() | Request() | Report() | Signal() | Deadline() | Link():
                return home_shard(command.queue, self._shards)
            case ScheduleRequest():
                return home_shard(command.schedule, self._shards)
            case ScheduleForward():
                return home_shard(command.addressee, self._shards)
        return self._shard

    def _split(self, record: Incoming, origin: Origin, jobs: list[Enqueue], items: Sequence[int]) -> None:
        queues, shard = set(map(_QUEUE, jobs)), self._shard
        if len(items) == len(jobs) and all(home_shard(queue, self._shards) == shard for queue in queues):
            self._handle(EnqueueMany(jobs), origin)
            return
        by_home: dict[int, list[int]] = {}
        for item in items:
            by_home.setdefault(self._home_of(jobs[item]), []).append(item)
        own = by_home.pop(shard, [])
        self._handle(EnqueueMany([jobs[item] for item in own]), origin, own)
        for home, theirs in by_home.items():
            self._forward(record, home, (origin, theirs), [jobs[item] for item in theirs])

    def _forward(self, record: Incoming, home: int, route: Route, jobs: Sequence[Enqueue]) -> None:
        # Only what names the schema is kept: the route has the trace context.
        headers = [header for header in record.headers or () if header[0] == SCHEMA_HEADER][-1:]
        headers = [(name, (value or b"")[:64]) for name, value in headers]
        if record.topic in (self._topics.outcomes, self._topics.links):
            self.forwards.append((record.topic, record.value, None, home, headers))
        else:
            headers.append((ROUTE_HEADER, msgpack.encode(route)))
            self.forwards.append((self._topics.forwarded, record.value, None, home, headers))
        self._engine.spend(len(record.value or b""))
        if not self._has_warned_of_keys and any(job.key is not None for job in jobs):
            self._has_warned_of_keys = True
            log.warning(
                "A job with an ordering key arrived on another shard's partition, so it may be overtaken. "
                "To keep send order, use the queue's name as the record's key.",
                extra={"event": "keyed_job_forwarded"},
            )

    def _refuse(self, record: Incoming, origin: Origin, error: Unreadable) -> None:
        rejection = invalid(str(error))
        is_enqueue = record.topic in (self._topics.enqueue, self._topics.forwarded)
        if not is_enqueue or (error.job_id is None and error.type is None and error.reply_to is None):
            self._engine.refuse(rejection, origin)
            return
        legible = Enqueue(id=error.job_id, type=error.type or "", queue=error.queue, reply_to=error.reply_to)
        if (home := self._home_of(legible)) != self._shard:
            self._forward(record, home, (origin, None), [])  # its receipt belongs where handles will ask
        else:
            self._engine.refuse(rejection, origin, legible)

    def _report_gap(self, record: Incoming) -> None:
        message = (
            f"{record.topic} [{record.partition}] goes on at offset {record.offset}, but the next to read "
            f"was {record.gap_from}. Records were deleted unread: check the topic's retention."
        )
        self._report_loss(message, Origin(record.topic, record.partition, -1, record.at))

    def _report_loss(self, message: str, origin: Origin) -> None:
        log.error("%s", message, extra={"event": "input_gap"})
        self._engine.refuse(invalid(message), origin)

    def _route_of(self, record: Incoming) -> Route:
        if not record.headers:
            return Origin(record.topic, record.partition, record.offset, record.at), None
        if record.topic == self._topics.forwarded and (route := dict(record.headers).get(ROUTE_HEADER)):
            with suppress(DecodeError):  # then something other than a processor wrote it
                return _ROUTE.decode(route)
        trace = (_text(record.headers, "traceparent"), _text(record.headers, "tracestate"))
        return Origin(record.topic, record.partition, record.offset, record.at, *trace), None


_ROUTE: msgpack.Decoder[Route] = msgpack.Decoder(Route)


def _as_first_appended(origin: Origin, headers: Headers | None) -> Origin:
    at = _text(headers or (), APPENDED_HEADER) or ""
    return replace(origin, at=min(origin.at, int(at))) if at.isdecimal() else origin


def _text(headers: Headers, wanted: str) -> str | None:
    value = next((value for name, value in headers if name == wanted), None)
    return value.decode() if value and len(value) <= MAX_TRACE_HEADER_BYTES and value.isascii() else None
