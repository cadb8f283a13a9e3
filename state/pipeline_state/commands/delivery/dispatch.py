"""Offers jobs against demand. Free slots anywhere are filled before any prefetch."""

from collections import deque
from collections.abc import Mapping
from itertools import islice

from msgspec import msgpack
from msgspec.structs import replace

from pipeline_state.commands.delivery.backlog import Backlog, backlog_of
from pipeline_state.commands.delivery.settling import turn_away
from pipeline_state.commands.flows.pages import first_page
from pipeline_state.model.blame import JobSubject, blame
from pipeline_state.model.journals import has_entries
from pipeline_state.model.recorder import Recorder
from pipeline_state.model.workers import Crew, CrewMember
from pipeline_state.policies.resolved import max_attempts
from pipeline_state.records.bookkeeping import Grant, Hold, Token
from pipeline_state.records.commands import Report
from pipeline_state.records.flows import JournalPage
from pipeline_state.records.jobs import Job
from pipeline_state.records.messages import Offer, OfferedJob
from pipeline_state.records.policies import QueuePolicy
from pipeline_state.records.priorities import BUCKETS, bucket_of
from pipeline_state.store import keys
from pipeline_state.store.indexes import is_suspect

MAX_OFFER_JOBS = 500
MAX_OFFER_BYTES = 262_144  # a larger job is an offer by itself
_JOB_OVERHEAD_BYTES = 128
_MOST_LINES = 100  # with more, the first jobs alone fill the time of a step
_MOST_BEHIND = 2_000  # for a worker in one step: more would not start within their second
MOST_FLOWS_AHEAD = 500  # a flow is so much work for its shard that more would only wait, in memory


def dispatch(recorder: Recorder, queue: str, partitions: int) -> None:
    """`partitions` is how many the queue's ready topics are known to have."""
    workers = recorder.state.crews.of(queue).live_workers(recorder.now)
    takers = [
        _Taker(recorder, worker, worker.report, partitions)
        for worker in sorted(workers, key=lambda worker: -worker.free_slots)
        if worker.report is not None and (worker.free_slots or worker.prefetch)
    ]
    if not takers:
        return
    backlog = backlog_of(recorder, queue)
    try:
        for to_start_now in (True, False):
            turns = deque(takers)
            while turns and recorder.has_room():
                if turns[0].take(backlog, takers, to_start_now=to_start_now):
                    turns.rotate(-1)
                else:
                    turns.popleft()
        stored = recorder.state.queues[queue]
        if (stored.blocked or stored.in_cohorts) and backlog.is_empty():
            for taker in takers:
                taker.take_lines(backlog)
    except Exception as error:
        backlog.blame_last(error)
    for taker in takers:
        taker.seal(backlog.holds)


def needed_partitions(crew: Crew, now: int) -> int:
    """One for each live worker, and enough that each of them names a partition which exists."""
    reports = [worker.report for worker in crew.live_workers(now) if worker.report is not None]
    named = [min(numbers) for report in reports for numbers in report.partitions.values() if numbers]
    return max(len(reports), max(named, default=-1) + 1)


class _Taker:
    """Gathers one worker's jobs into offers: one for each run of jobs in the same bucket."""

    def __init__(self, recorder: Recorder, worker: CrewMember, report: Report, partitions: int) -> None:
        self._recorder, self._worker, self._report = recorder, worker, report
        self._crew = recorder.state.crews.of(report.queue)
        # Always the same partition, so that a bucket's offers reach the worker in order.
        self._partitions = {
            bucket: readable[0]
            for bucket in BUCKETS
            if (
                readable := [
                    number for number in report.partitions.get(bucket, ()) if 0 <= number < partitions
                ]
            )
        }
        self._taken: list[tuple[Job, bytes | None, int]] = []
        self._flows = frozenset(report.flows)
        self._pages: dict[str, JournalPage] = {}  # by job id
        self._after: dict[str, str] = {}  # by job id: the id of the job that it is offered behind
        self._numbers: dict[str | None, int] = {}  # by job id: its token, for the job behind it to name
        self._has_suspect = worker.suspect is not None
        self._has_enough = False  # of flows. It draws no more, but still takes those that others cannot run
        worker.flow_tokens = [number for number in worker.flow_tokens if number in worker.tokens]

    def take(self, backlog: Backlog, takers: list["_Taker"], *, to_start_now: bool) -> bool:
        worker = self._worker
        has_room = worker.free_slots if to_start_now else worker.prefetch and worker.prefetch_bytes > 0
        if not has_room or self._has_enough:
            return False
        job = backlog.take(self._partitions, suspects=not self._has_suspect, to_start_now=to_start_now)
        if job is None:
            return False
        taker: _Taker | None = self
        if job.journal is not None and job.type not in self._flows and has_entries(self._recorder.state, job):
            # Or a worker that is always first in turn would keep the flow from those that can run it.
            taker = next((other for other in takers if other._can_resume(job, to_start_now)), None)
        if taker is None:
            turn_away(self._recorder, job, backlog.holds.pop(job.id, ()), worker.id)
        else:
            taker._keep(job, to_start_now)
        return True

    def take_lines(self, backlog: Backlog) -> None:
        """Adds the lines behind its jobs, so that a key or a budget need not wait for a step each time."""
        worker = self._worker
        firsts = [
            job
            for job, _, _ in self._taken
            if (job.key is not None or backlog.holds.get(job.id)) and job.type not in self._flows
        ]
        share = min(self._report.line_ahead, min(worker.prefetch, _MOST_BEHIND) // max(1, len(firsts)))
        for first in firsts if share > 0 and len(firsts) <= _MOST_LINES else ():
            last = first
            for job in islice(backlog.line_behind(first), share):
                if job.type in self._flows or worker.prefetch_bytes <= 0 or not self._recorder.has_room():
                    break
                self._recorder.state.features.use("lines_ahead")
                self._keep(backlog.pay_for(job), to_start_now=False)
                self._after[job.id], last = last.id, job

    def _can_resume(self, job: Job, to_start_now: bool) -> bool:
        worker = self._worker
        return (
            job.type in self._flows
            and bucket_of(job.priority) in self._partitions
            and not (self._has_suspect and is_suspect(job))
            and bool(worker.free_slots if to_start_now else worker.prefetch and worker.prefetch_bytes > 0)
        )

    def _keep(self, job: Job, to_start_now: bool) -> None:
        worker, payload = self._worker, self._recorder.state.payload(job)
        size_bytes = _JOB_OVERHEAD_BYTES + len(payload or b"")
        # With no journal, its worker puts a flow off at no cost.
        if job.type in self._flows and (self._recorder.has_links or has_entries(self._recorder.state, job)):
            self._pages[job.id], page_bytes = first_page(self._recorder, job)
            size_bytes += page_bytes
        if job.custom or job.errors:
            size_bytes += len(msgpack.encode((job.custom, job.errors)))
        if to_start_now:
            worker.free_slots -= 1
            self._has_suspect |= is_suspect(job)
        else:
            worker.prefetch -= 1
            worker.prefetch_bytes -= size_bytes
            if job.id in self._pages:
                self._has_enough = len(worker.flow_tokens) + len(self._pages) >= MOST_FLOWS_AHEAD
        # It gets its token in `seal`, so that a worker's tokens are a range.
        self._crew.out[job.id] = (worker, 0)
        self._recorder.spend(size_bytes)
        self._taken.append((job, payload, size_bytes))

    def seal(self, holds: Mapping[str, tuple[Hold, ...]]) -> None:
        follows, start, size_bytes = None, 0, 0
        for index, (job, _, job_bytes) in enumerate(self._taken):
            if index > start and (
                index - start == MAX_OFFER_JOBS
                or size_bytes + job_bytes > MAX_OFFER_BYTES
                or bucket_of(job.priority) != bucket_of(self._taken[start][0].priority)
            ):
                follows = self._offer(start, index, size_bytes, follows, holds)
                start, size_bytes = index, 0
            size_bytes += job_bytes
        if self._taken:
            self._offer(start, len(self._taken), size_bytes, follows, holds)

    def _offer(
        self,
        start: int,
        stop: int,
        size_bytes: int,
        follows: int | None,
        holds: Mapping[str, tuple[Hold, ...]],
    ) -> int:
        state, worker, report = self._recorder.state, self._worker, self._report
        first = state.counters.token + 1
        state.counters.token += stop - start
        state.store.put(keys.COUNTERS, state.counters)
        numbered = list(enumerate(self._taken[start:stop], first))
        tokens = {number: Token(job.id, job.key, is_suspect(job)) for number, (job, _, _) in numbered}
        if holds or self._after:
            self._numbers.update((token.job_id, number) for number, token in tokens.items())
            tokens = {
                number: replace(
                    token,
                    holds=holds.get(token.job_id, ()),
                    after=self._numbers.get(self._after.get(token.job_id)),
                )
                for number, token in tokens.items()
            }
        grant = Grant(first, report.queue, worker.id, report.number, worker.lease_ms, size_bytes, tokens)
        state.store.put(keys.grant(first), grant)
        self._crew.hold(worker, grant)

        policy, jobs = state.policies.for_queue(report.queue), []
        for number, (job, payload, _) in numbered:
            try:
                jobs.append(offered(job, payload, number, worker.reported_at, policy))
            except Exception as error:
                blame(error, JobSubject(job.queue, job.id))
        if self._pages:
            jobs = [replace(job, journal=self._pages.get(job.job_id)) for job in jobs]
            worker.flow_tokens += [job.token for job in jobs if job.journal is not None]
        if self._after:
            jobs = [replace(job, after=tokens[job.token].after) for job in jobs]
        offer = Offer(
            queue=report.queue,
            worker=worker.id,
            report=report.number,
            lease_ms=worker.lease_ms,
            follows=follows,
            jobs=jobs,
        )
        bucket = bucket_of(jobs[0].priority)
        self._recorder.effects.offers.append((bucket, self._partitions[bucket], offer))
        return first


def offered(job: Job, payload: bytes | None, token: int, reported_at: int, policy: QueuePolicy) -> OfferedJob:
    options = job.options
    return OfferedJob(
        token,
        job.id,
        job.type,
        job.priority,
        job.enqueued_at,
        job.ready_at,
        payload,
        job.encoding,
        job.attempts,
        job.snoozes,
        job.errors,
        job.key,
        job.custom,
        options.timeout_ms,
        None if options.expires_at is None or job.ending else options.expires_at - reported_at,
        options.blob,
        job.ending is not None,
        is_suspect(job),
        options.traceparent,
        options.tracestate,
        max_attempts(job, policy),
    )
