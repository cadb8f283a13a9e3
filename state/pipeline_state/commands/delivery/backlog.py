"""A queue's jobs that may be offered, most urgent first."""

from collections.abc import Iterable, Iterator
from typing import NoReturn

from pipeline_state.model.blame import JobSubject, blame
from pipeline_state.model.budgets.accounts import Balance, Charge, charges_of, holds_of
from pipeline_state.model.budgets.cohorts import Cohorts, cohort_for
from pipeline_state.model.ordering_keys import ids_behind, line_of
from pipeline_state.model.recorder import FACT_BYTES, Recorder
from pipeline_state.records.bookkeeping import Hold
from pipeline_state.records.jobs import Job
from pipeline_state.records.priorities import BUCKETS, bucket_of
from pipeline_state.rules.waiting import has_expired
from pipeline_state.store import keys
from pipeline_state.store.head import REFILL
from pipeline_state.store.indexes import COHORT_ID_BYTES, LANES, id_in_lane, is_suspect
from pipeline_state.store.store import READ_AHEAD_AT


class Backlog:
    """Takes jobs from the lanes. Suspects have lanes of their own, so passing over them costs nothing."""

    def __init__(self, recorder: Recorder, queue: str) -> None:
        self._state, self._queue, self._now = recorder.state, queue, recorder.now
        self._crew = recorder.state.crews.of(queue)
        self.holds: dict[str, tuple[Hold, ...]] = {}  # by job id: for the tokens of the jobs that were taken
        self._last_id: str | None = None
        self._taken = 0
        head = recorder.state.store.head
        self._lanes = {
            bucket: (head(keys.lane(queue, bucket, False)), head(keys.lane(queue, bucket, True)))
            for bucket in BUCKETS
        }

    def has_jobs(self, bucket: str) -> bool:
        return any(lane.first() is not None for lane in self._lanes[bucket])

    def take(self, buckets: Iterable[str], *, suspects: bool, to_start_now: bool) -> Job | None:
        """The next job for a worker, which `suspects` says may have one.

        A suspect is never prefetched. When one is next, prefetch stops, or no slot would come free for it.
        """
        for bucket in buckets:
            plain, suspected = self._lanes[bucket]
            while True:
                lane, position = plain, plain.first()
                rival = suspected.first() if suspects else None
                if rival is not None and (position is None or rival < position):
                    lane, position = suspected, rival
                if position is None:
                    break
                self._taken += 1
                if (count := self._taken % REFILL) in READ_AHEAD_AT:
                    self._state.read_ahead(self._queue, map(id_in_lane, lane.front()[:count]))
                job = self._offerable(position)
                if job is not None and lane is suspected and not to_start_now:
                    return None
                lane.skip()
                if job is not None:
                    return job
        return None

    def is_empty(self) -> bool:
        return not any(map(self.has_jobs, BUCKETS))

    def line_behind(self, first: Job) -> Iterator[Job]:
        """The jobs that wait for one to end, for as long as each may start on the last's success.

        Pay for each before taking the next.
        """
        if not self._ends_with_its_success(first):
            return
        charges, bucket = self._line_charges(first), bucket_of(first.priority)
        for job_id in self._ids_behind(first):
            self._last_id = job_id
            job = self._state.known_job(self._queue, job_id)
            if (
                job.state != "ready"
                or job.id in self._crew.out
                or job.key != first.key
                or bucket_of(job.priority) != bucket
                or has_expired(job, self._now)
                or charges_of(self._state.policies, job) != charges
                or not self._ends_with_its_success(job)
            ):
                return
            yield job

    def pay_for(self, job: Job) -> Job:
        """Takes a job out of its cohort, if it is in one, and charges its budgets."""
        return job

    def blame_last(self, error: Exception) -> NoReturn:
        """Blames an error on the job that `take` looked at last."""
        if self._last_id is None:
            raise error
        blame(error, JobSubject(self._queue, self._last_id))

    def _line_charges(self, first: Job) -> list[Charge]:
        """What each job behind this one may be charged: nothing behind a key, or else the same."""
        return charges_of(self._state.policies, first) if first.key is None else []

    def _ids_behind(self, first: Job) -> Iterator[str]:
        if first.key is None or first.turn is None:
            return
        if (line := line_of(self._state, self._queue, first.key)) is not None and line.followers:
            yield from ids_behind(self._state, self._queue, first.key, first.turn)

    def _ends_with_its_success(self, job: Job) -> bool:
        """A flow may not, nor a job that a cancel would roll back. A suspect is never fetched ahead."""
        has_rollback = job.type in self._state.queues[self._queue].rollback_types
        return not (has_rollback or job.ending or job.journal is not None or is_suspect(job))

    def _offerable(self, position: bytes) -> Job | None:
        job_id = self._last_id = id_in_lane(position)
        if job_id in self._crew.out:
            return None
        job = self._state.known_job(self._queue, job_id)
        if has_expired(job, self._now):
            return None  # its timer is due, and will end it
        if job.key is not None and self._crew.is_taken(job.key):
            self._crew.waiting_for_key[job.key] = job.id
            return None
        return job


class BudgetedBacklog(Backlog):
    """The backlog of a queue with budgets: its lanes, merged with the first jobs of its open cohorts."""

    def __init__(self, recorder: Recorder, queue: str) -> None:
        super().__init__(recorder, queue)
        self._recorder, self._cohorts = recorder, Cohorts(recorder.state, queue, recorder.now)
        head = recorder.state.store.head
        self._open = {
            bucket: [
                head(keys.open_cohorts(queue, LANES.index((bucket, suspect)))) for suspect in (False, True)
            ]
            for bucket in BUCKETS
        }

    def take(self, buckets: Iterable[str], *, suspects: bool, to_start_now: bool) -> Job | None:
        """Takes the next job and pays for it. Like a suspect, one under a budget stops prefetch."""
        for bucket in buckets:
            lanes, cohorts = self._lanes[bucket][: 1 + suspects], self._open[bucket][: 1 + suspects]
            while self._recorder.has_room():
                source, position = None, None
                for head in (*lanes, *cohorts):
                    if (first := head.first()) is not None and (position is None or first < position):
                        source, position = head, first
                if source is None or position is None:
                    break
                if source in cohorts:
                    if (job := self._payable(position)) is not None:
                        must_wait = charges_of(self._state.policies, job) or is_suspect(job)
                        return None if must_wait and not to_start_now else self.pay_for(job)
                elif (job := self._offerable(position)) is None:
                    source.skip()
                elif (cohort_id := cohort_for(self._state, job)) is not None:
                    self._recorder.spend(FACT_BYTES + len(job.payload or b""))
                    self._cohorts.move(job, cohort_id)
                elif is_suspect(job) and not to_start_now:
                    return None
                else:
                    source.skip()
                    return job
        return None

    def is_empty(self) -> bool:
        return super().is_empty() and all(
            head.first() is None for heads in self._open.values() for head in heads
        )

    def pay_for(self, job: Job) -> Job:
        if job.cohort is None:
            return job
        charges = charges_of(self._state.policies, job)
        for charge in charges:
            balance = Balance.of(self._state, self._queue, charge, self._now)
            balance.pay(charge.cost)
            balance.save()
        self.holds[job.id] = holds_of(charges)
        self._crew.count_holds(self.holds[job.id], 1)
        return self._cohorts.move(job, None)

    def _payable(self, position: bytes) -> Job | None:
        """An open cohort's first job. If that cannot start after all, it or its cohort makes way."""
        first, cohort_id = position[:-COHORT_ID_BYTES], position[-COHORT_ID_BYTES:]
        self._recorder.spend(FACT_BYTES)
        if (job := self._offerable(first)) is None:
            self._cohorts.move(self._state.known_job(self._queue, id_in_lane(first)), None)
            return None
        for charge in charges_of(self._state.policies, job):
            if not Balance.of(self._state, self._queue, charge, self._now).lets_through(
                position, charge.cost
            ):
                self._cohorts.judge_again(cohort_id)
                return None
        return job

    def _ids_behind(self, first: Job) -> Iterator[str]:
        """Without a key, the line is the waitlist of a concurrency that the job takes whole."""
        yield from super()._ids_behind(first)
        match self._line_charges(first):
            case [charge] if charge.budget.period_ms is None and charge.cost == charge.budget.limit:
                while fronts := Balance.of(self._state, self._queue, charge, self._now).fronts:
                    yield id_in_lane(min(fronts.values())[0][:-COHORT_ID_BYTES])


def backlog_of(recorder: Recorder, queue: str) -> Backlog:
    state = recorder.state
    has_budgets = queue in state.policies.budgets or state.queues[queue].in_cohorts
    return (BudgetedBacklog if has_budgets else Backlog)(recorder, queue)
