"""Enqueues records in the JSON form, and collects the processor's answer to each."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from msgspec.structs import replace
from uuid_utils import uuid7

from pipeline.catalog import Catalog
from pipeline.client.bulk import send_bulk
from pipeline.client.handles import Handle
from pipeline.client.sender import JobSender
from pipeline.errors import BulkEnqueueFailed, InvalidRequest, JobNotFound, Rejected, Unavailable
from pipeline.kinds.prepared import PreparedJob
from pipeline.web.access import Visitor
from pipeline.web.backend import Backend
from pipeline.web.problems import Problem, problem_of
from pipeline.wire.errors import Unreadable
from pipeline.wire.json_form import from_json
from pipeline_state.records.commands import Enqueue, EnqueueMany
from pipeline_state.records.schedules import ScheduleRequest

Record = TypeVar("Record", Enqueue, EnqueueMany, ScheduleRequest)
Outcome = Literal["accepted", "duplicate", "folded", "stored", "rejected", "doubtful"]

MAX_BULK_JOBS = 1000
KAFKA_ONLY_FIELDS = ("reply_to", "send_id", "blob")


@dataclass(frozen=True)
class EnqueueAnswer:
    """For a duplicate or a folded job, `id` is that of the job which will run.

    `stored`: Kafka has it, and no processor has answered yet. `doubtful`: send it again, with this id.
    """

    outcome: Outcome
    id: str
    queue: str | None
    problem: Problem | None = None


def read_record(body: bytes, expected: type[Record], given: Mapping[str, object] | None = None) -> Record:
    try:
        return from_json(body, (expected,), given)
    except Unreadable as error:
        raise InvalidRequest(str(error).partition(" Send one JSON object")[0]) from None


async def send_one(backend: Backend, record: Enqueue, visitor: Visitor) -> EnqueueAnswer:
    """Enqueues one job, and raises its rejection."""
    job = _prepared(_sender(backend), record, visitor)
    await asyncio.to_thread(backend.namespace)
    return await _answer(backend, await job.aenqueue())


async def send_many(backend: Backend, bulk: EnqueueMany, visitor: Visitor) -> list[EnqueueAnswer]:
    if (count := len(bulk.jobs)) > MAX_BULK_JOBS:
        message = f"jobs: a request may have {MAX_BULK_JOBS:,}, and this has {count:,}. Send it in parts."
        raise InvalidRequest(message, field="jobs", limit=MAX_BULK_JOBS, actual=count)
    sender = _sender(backend)
    jobs = [_prepared(sender, record, visitor) for record in bulk.jobs]
    unsent: dict[PreparedJob[Any], EnqueueAnswer] = {}
    await asyncio.to_thread(backend.namespace)
    try:
        handles: Sequence[Handle[Any]] = await asyncio.to_thread(send_bulk, sender, jobs, atomic=bulk.atomic)
    except BulkEnqueueFailed as failure:
        handles = failure.stored
        outcome: Outcome = "doubtful"
        problem = Problem("EnqueueFailed", str(failure))
        if bulk.atomic and failure.rejected:
            outcome = "rejected"
            problem = Problem("InvalidRequest", "another job of its atomic bulk was rejected")
        unsent = {job: _unsent(job, outcome, problem) for job in failure.doubtful}
        unsent |= {job: _unsent(job, "rejected", problem_of(error)) for job, error in failure.rejected}
    answers = iter(await asyncio.gather(*(_answer_or_rejection(backend, handle) for handle in handles)))
    return [unsent.get(job) or next(answers) for job in jobs]


def _sender(backend: Backend) -> JobSender:
    """A sender with no hooks, so that a job is the same whichever app the API is mounted in."""
    return JobSender(backend.app._connection, Catalog())


def _prepared(sender: JobSender, record: Enqueue, visitor: Visitor) -> PreparedJob[Any]:
    """Gives the job an id, and the visitor as its producer, unless it has them."""
    for name in KAFKA_ONLY_FIELDS:
        if getattr(record, name) is not None:
            raise InvalidRequest(f"{name} is for Kafka clients. Over HTTP, leave it out.", field=name)
    job_id = str(uuid7()) if record.id is None else record.id
    return PreparedJob(sender, replace(record, id=job_id, producer=record.producer or visitor.name))


def _unsent(job: PreparedJob[Any], outcome: Outcome, problem: Problem) -> EnqueueAnswer:
    return EnqueueAnswer(outcome, job.id, job.queue, problem)


async def _answer(backend: Backend, handle: Handle[Any]) -> EnqueueAnswer:
    try:
        answer = await handle.aaccepted(backend.timeout_seconds)
    except (Unavailable, JobNotFound):  # the second, if policy keeps no receipts
        return EnqueueAnswer("stored", handle.id, handle.queue)
    outcome: Outcome = "duplicate" if answer.duplicate else "folded" if answer.folded else "accepted"
    return EnqueueAnswer(outcome, answer.id, handle.queue)


async def _answer_or_rejection(backend: Backend, handle: Handle[Any]) -> EnqueueAnswer:
    try:
        return await _answer(backend, handle)
    except Rejected as error:
        return EnqueueAnswer("rejected", handle.id, handle.queue, problem_of(error))
