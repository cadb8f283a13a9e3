"""What the processor says to workers, clients and operators."""

from pipeline_state.records.base import Record
from pipeline_state.records.flows import JournalPage
from pipeline_state.records.jobs import Cause, JobError, JobState
from pipeline_state.records.options import BlobReference, CustomValue
from pipeline_state.records.rejections import Rejection
from pipeline_state.records.schedules import ScheduleSummary


class OfferedJob(Record, frozen=True):
    """One job, for one worker, under a token that is never used again."""

    token: int
    job_id: str
    type: str
    priority: int
    enqueued_at: int
    scheduled_for: int
    payload: bytes | None = None
    encoding: str | None = None
    attempts: int = 0
    snoozes: int = 0
    errors: tuple[JobError, ...] = ()
    key: str | None = None
    custom: dict[str, CustomValue] | None = None
    timeout_ms: int | None = None
    start_within_ms: int | None = None  # its expiry, counted from the report that the offer answers
    blob: BlobReference | None = None
    rollback: bool = False  # run the rollback handler, not the job
    suspect: bool = False  # it may be what kills workers: run one such job at a time
    traceparent: str | None = None
    tracestate: str | None = None
    max_attempts: int | None = None  # the limit in force at the offer
    journal: JournalPage | None = None  # its first page, if the worker runs the type as a flow
    after: int | None = None  # the token before it in its line, which must succeed first


class Offer(Record, frozen=True, kw_only=True):
    """A record on a ready topic, keyed by the worker that it is addressed to."""

    queue: str
    worker: str | None = None
    report: int = 0  # the number of the report that it answers
    lease_ms: int
    follows: int | None = None  # the first token of the previous offer to this worker in the same step
    jobs: list[OfferedJob]


class Notice(Record, frozen=True):
    """Repeats until a report reflects it."""

    worker: str
    queue: str
    lease_ms: int
    stop: list[int] = []  # tokens whose jobs were cancelled, or are no longer this worker's
    refusal: Rejection | None = None
    page: JournalPage | None = None  # answers a `JournalRead`, once


class JobView(Record, frozen=True):
    """A job as others see it: in a reply, in a listing, or as a dead letter."""

    id: str
    queue: str
    type: str
    state: JobState
    priority: int | None = None
    attempts: int = 0
    max_attempts: int | None = None
    snoozes: int = 0
    losses: int = 0
    errors: tuple[JobError, ...] = ()
    cause: Cause | None = None
    reason: str | None = None
    key: str | None = None
    custom: dict[str, CustomValue] | None = None
    payload: bytes | None = None  # never in a reply to a producer
    encoding: str | None = None
    blob: BlobReference | None = None
    result: bytes | None = None  # JSON
    enqueued_at: int | None = None
    ready_at: int | None = None
    started_at: int | None = None
    finished_at: int | None = None
    expires_at: int | None = None
    worker: str | None = None
    progress_done: int | None = None
    progress_total: int | None = None
    parent_id: str | None = None
    cancel_requested: bool = False
    progress_message: str | None = None
    waiting_for: tuple[str, ...] | None = None  # of a suspended flow: see `Job`
    journal: JournalPage | None = None  # only where an operator asks about one flow


class RejectedRow(Record, frozen=True):
    index: int
    rejection: Rejection


class HandoverAnswer(Record, frozen=True):
    at: int  # the shard's time
    taken: int = 0  # how many rows, from the first on, are accepted or rejected; the rest must be sent again
    rejected: list[RejectedRow] = []
    released: int = 0


class Reply(Record, frozen=True):
    """Answers a `Request`, or an `Enqueue` that has `reply_to` (then `request_id` is the id sent)."""

    request_id: str
    queue: str | None = None
    job_id: str | None = None  # the job that the id stands for; unset if unknown or rejected
    duplicate: bool = False
    folded: bool = False
    rejection: Rejection | None = None
    job: JobView | None = None
    cancelled: bool = False  # this request cancelled the job, or will once its run stops
    workers: int = 0  # live workers of the queue
    busy_buckets: list[str] = []  # for `queue`: the buckets with a job that has a worker, or needs one
    startable: int = 0  # for `queue`: the ready jobs that lack only a worker
    handover: HandoverAnswer | None = None  # `rejection` then says why the rows that are left must wait
    schedule: ScheduleSummary | None = None  # for a `ScheduleRequest`: as it is, or was until its deletion


class Answer(Record, frozen=True):
    """Answers a `Control` request."""

    request_id: str
    shard: int
    body: str | None = None  # JSON
    rejection: Rejection | None = None


class RejectedRecord(Record, frozen=True):
    """A record on `rejected`: what was refused, why, and where it came from."""

    rejection: Rejection
    at: int
    topic: str
    partition: int
    offset: int
    item: int | None = None  # its index in an `EnqueueMany`; `original` is then that job alone
    job_id: str | None = None
    queue: str | None = None
    type: str | None = None
    original: bytes = b""  # cut to 64 KiB
    original_size_bytes: int = 0
