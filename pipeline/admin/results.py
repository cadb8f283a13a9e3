"""What `app.admin` returns and raises. Each record is a dataclass, and `--json` prints its fields."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Generic, Literal, TypeVar

from pipeline.errors import PipelineError, Unavailable
from pipeline.kinds.job_info import JobInfo
from pipeline.policies.comparison import PolicyChange
from pipeline_state.records.answers import WaitReason
from pipeline_state.records.flows import EntrySort
from pipeline_state.records.jobs import Cause, JobState

T = TypeVar("T")
Severity = Literal["ok", "warning", "error"]


class QueueNotFound(PipelineError, LookupError):
    """No job or worker has used the queue yet, or it was deleted."""


class EntryNotFound(PipelineError, LookupError):
    """The flow's journal has no entry of this name."""


class Incomplete(Unavailable):
    """Some shards did not answer. `partial` is the count or the `Changes` of the others."""

    def __init__(self, message: str, *, missing_shards: tuple[int, ...], partial: Any = None) -> None:
        super().__init__(message)
        self.missing_shards = missing_shards
        self.partial = partial


class Page(list[T], Generic[T]):
    """A list that may be only part of the answer.

    If `cursor` is set, ask again with it, and the same filters, for more. If some shards did not answer,
    `missing_shards` names them, and `problem` says what to do.
    """

    def __init__(
        self,
        items: Iterable[T] = (),
        *,
        cursor: str | None = None,
        missing_shards: tuple[int, ...] = (),
        problem: str | None = None,
    ) -> None:
        super().__init__(items)
        self.cursor = cursor
        self.missing_shards = missing_shards
        self.problem = problem


@dataclass(frozen=True, slots=True, kw_only=True)
class QueueInfo:
    name: str
    scheduled: int
    ready: int
    running: int
    retrying: int
    completed: int  # all so far, whatever their retention
    dead: int
    cancelled: int
    failures: int  # failed attempts, expiries and deaths by loss, all so far
    startable: int  # ready jobs that lack only a worker
    blocked: int  # ready jobs that wait behind their key
    throttled: int  # ready jobs that wait for a budget
    offered: int  # ready jobs that a worker has, and has not said it started
    oldest_wait_ms: int | None
    workers: int
    paused: bool
    closing: bool  # it is being deleted
    held_back: bool = False  # it gets no offers, since its topics are not made yet or Kafka refuses them
    shard: int
    created_at: datetime
    oldest_held_ms: int | None = None  # as `oldest_wait_ms`, of the jobs behind a key or a budget
    behind_dead_keys: int = 0  # jobs that wait behind a dead one: at least these, if there are many keys
    silent_workers: int = 0  # those that hold jobs, and have stopped reporting
    paused_at: datetime | None = None
    paused_by: str | None = None
    pause_reason: str | None = None
    suspended: int = 0  # the flows among `scheduled` that wait for their entries

    @property
    def longest_wait_ms(self) -> int | None:
        """Of any ready job, whatever it waits for."""
        return max(
            (each for each in (self.oldest_wait_ms, self.oldest_held_ms) if each is not None), default=None
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class WorkerJob:
    id: str
    type: str
    started_at: datetime | None
    progress: tuple[int, int | None] | None  # done, total
    progress_message: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class WorkerInfo:
    """One worker in one queue."""

    id: str
    queue: str
    live: bool  # false if it has fallen silent, but its lease still holds
    reported_at: datetime | None
    lease_ms: int
    lease_ends_at: datetime | None
    buckets: tuple[str, ...]  # those in which it reads a partition
    free_slots: int
    held: int  # jobs that it has, started or not
    stuck: int  # handlers that still run after their timeout or cancel
    running: int
    jobs: tuple[WorkerJob, ...]  # those that run: the oldest, if there are many


@dataclass(frozen=True, slots=True, kw_only=True)
class Wait:
    """One reason why a job is not running."""

    reason: WaitReason
    message: str
    until: datetime | None
    behind_id: str | None  # the first job of its key
    worker: str | None
    ahead: int | None
    more_ahead: bool  # counting stopped at `ahead`
    budget: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class MemberInfo:
    """One child of a flow. A lone child is member 0 of its entry."""

    index: int
    id: str  # of the job that it joined, if it has ended and was a duplicate
    queue: str
    type: str
    state: Literal["unlaunched", "launched", "completed", "dead", "cancelled", "rejected"]
    finished_at: datetime | None = None
    result: Any = field(default=None, repr=False)  # as JSON values
    is_result_omitted: bool = False  # for its size
    cause: Cause | None = None
    problem: str | None = None  # its rejection, its last error, or why it was cancelled


@dataclass(frozen=True, slots=True, kw_only=True)
class EntryInfo:
    """One named thing that a flow has done or waits for."""

    name: str
    sort: EntrySort
    state: Literal["staging", "open", "completed", "failed", "timed_out"]
    started_at: datetime
    finished_at: datetime | None
    value: Any = field(repr=False)  # of a step or a signal, or a lone child's result
    is_value_omitted: bool  # for its size. `Admin.entry` has it
    event: str | None
    until: datetime | None  # when a sleep is over, or a wait for a signal times out
    queue: str | None  # these three are the first member's
    type: str | None
    job_id: str | None
    members: int
    completed: int
    failed: int
    problem: str | None  # of a lone child, as in `MemberInfo`


@dataclass(frozen=True, slots=True, kw_only=True)
class UnreadSignal:
    """A signal that a flow has accepted, and that no `receive` has taken yet."""

    event: str
    at: datetime


@dataclass(frozen=True, slots=True, kw_only=True)
class ListedJob(JobInfo):
    omitted: tuple[str, ...] = ()  # what was left out for its size, such as "payload"
    held_by: Literal["key", "budget"] | None = None  # what keeps it from starting, though it is ready
    holds_key: bool = False  # it is dead, and no other job of its key can start


@dataclass(frozen=True, slots=True, kw_only=True)
class JobDetails(ListedJob):
    """For the id of a duplicate or a folded job, this is the job that it joined."""

    waits: tuple[Wait, ...] = ()  # the most immediate first
    options: Mapping[str, Any] = field(default_factory=dict)  # those that are set, as in the JSON form
    encoding: str | None = None
    payload_size_bytes: int | None = None
    retain_until: datetime | None = None
    rolling_back: bool = False
    other_queues: tuple[str, ...] = ()  # that have a job with the same id
    entries: tuple[EntryInfo, ...] = ()  # of a flow's journal, the oldest first
    journal_size_bytes: int | None = None
    unread_signals: tuple[UnreadSignal, ...] = ()  # the oldest first
    parent_queue: str | None = None  # these two are set for the child of a flow
    parent_entry: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class ErrorGroup:
    queue: str
    job_type: str
    error_type: str  # for a job that died with no error, its cause
    count: int
    latest_at: datetime
    latest_id: str
    latest_message: str
    holding_keys: int = 0  # how many of them are dead, and hold up their key


@dataclass(frozen=True, slots=True, kw_only=True)
class SkippedJob:
    id: str
    queue: str
    state: JobState
    problem: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Changes:
    """What a change did to the jobs that matched, or after a dry run what it would do."""

    matched: int = 0
    changed: int = 0
    requested: int = 0  # a worker has these, so the change takes effect when it lets go
    skipped: int = 0
    skipped_jobs: tuple[SkippedJob, ...] = ()  # the first 100
    not_found: tuple[str, ...] = ()  # the given ids that matched no job
    dry_run: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class RejectionInfo:
    at: datetime
    reason: str  # the name of its error, such as "QueueFull"
    message: str
    fields: Mapping[str, Any]  # the error's own, such as `limit`
    job_id: str | None
    queue: str | None
    type: str | None
    topic: str
    partition: int
    offset: int
    item: int | None  # its index in a bulk
    original: bytes = field(repr=False)  # the record as it was sent, cut to 64 KiB
    original_size_bytes: int


@dataclass(frozen=True, slots=True, kw_only=True)
class PolicyChanges:
    version: int  # the one in force afterwards
    differences: tuple[PolicyChange, ...]


@dataclass(frozen=True, slots=True)
class Finding:
    check: str  # what was looked at, such as "topics"
    severity: Severity
    message: str
    cure: str | None = None  # every warning and error has one
