"""A worker's side of the protocol with one queue's shard. No I/O: times are monotonic seconds, passed in.

An offer names the report that it answers. The worker starts none that answers a report below its floor,
and none later than a third of the lease after that report. So the shard may release whatever lies below
the floor and is not listed as held, and no job runs twice for it.
"""

from collections.abc import Iterable
from functools import partial
from itertools import pairwise
from math import ceil, inf

from pipeline.worker.protocol.journals import OnStored, Reads, Writes
from pipeline.worker.protocol.run import Run
from pipeline_state.records.commands import EntryWrite, Outcome, Report, Running, TokenRange
from pipeline_state.records.messages import Notice, Offer

START_WITHIN_SECONDS = 1.0
_WAIT_FOR_EARLIER_OFFER_SECONDS = 0.5
_MOST_OUTCOME_BYTES = 512 * 1024  # in one report, with its writes
MOST_UNREPORTED_BYTES = 4 * 2**20  # past this, the worker asks the queue for nothing
_SMOOTHING = 0.05
_TYPES_EVERY_SECONDS = 1.0


class Session:
    def __init__(
        self, worker: str, queue: str, lease_ms: int, types: dict[str, bool], flows: Iterable[str] = ()
    ) -> None:
        self.worker, self.queue = worker, queue
        self.lease_ms = self._asked_lease_ms = lease_ms
        self.noticed_lease_ms: int | None = None
        self.partitions: dict[str, list[int]] = {}
        self.notices_partition: int | None = None
        self.runs: dict[int, Run] = {}  # by token: waiting, running or lingering
        self.waiting = 0  # for a slot
        self.behind: dict[int, Run] = {}  # those that wait for their turn instead, by the token before each
        self.waiting_bytes = 0  # of both
        self.finished = 0
        self.late_offers = 0  # those that came when the floor had passed them
        self.outcomes: list[Outcome] = []
        self.unreported_bytes = 0  # of the outcomes that Kafka has not acknowledged
        self.running_news: dict[int, Running] = {}
        self.writes, self.reads = Writes(), Reads()
        self.must_report = True
        self.wants_notice = False  # in answer to its next report
        self.is_leaving = self.has_left = False
        self.in_flight: Report | None = None
        self.is_heartbeat = False  # whether that only says again that the worker is idle
        self.reported_at = self.renewed_at = float("-inf")  # when the last, and last acknowledged, was sent
        # What the shard still believes that this worker wants.
        self.asked_slots = self.asked_jobs = 0
        self._types, self._types_sent_at = types, float("-inf")
        self._flows = list(flows)
        self._number = self._floor = 0
        self._in_flight_bytes, self._mean_outcome_bytes = 0, 1.0
        self._sent_at: dict[int, float] = {}  # by number, for the reports from the floor up
        self._seen: dict[int, int] = {}  # by an offer's first token: the report that it answers
        self._early: list[tuple[Offer, float]] = []

    @property
    def heartbeat_seconds(self) -> float:
        return min(1.0, self.lease_ms / 6000)

    @property
    def heartbeat_at(self) -> float:
        """When a report is next due. All queues keep the same beat, so that their reports share requests."""
        beat_seconds = self.heartbeat_seconds
        return (self.reported_at // beat_seconds + 1) * beat_seconds if self._number else self.reported_at

    @property
    def has_early_offers(self) -> bool:
        return bool(self._early)

    @property
    def room(self) -> int:
        """How many more jobs may come, if their outcomes are as large as the last ones."""
        return max(0, ceil((MOST_UNREPORTED_BYTES - self.unreported_bytes) / self._mean_outcome_bytes))

    @property
    def unreported_jobs(self) -> int:
        """Counts the runs that ended, and whose outcomes Kafka has not acknowledged."""
        sent = () if (report := self.in_flight) is None else report.outcomes
        return sum(outcome.started_at is not None for outcome in (*sent, *self.outcomes))

    def receive(self, offers: Iterable[Offer], now: float) -> list[Run]:
        """Returns the runs that may start. Buckets are fetched apart, so an offer may wait for another."""
        pending = self._early + [(offer, now) for offer in offers if offer.jobs]
        self._early, runs = [], []
        for offer, arrived in sorted(pending, key=lambda entry: entry[0].jobs[0].token):
            is_early = offer.follows is not None and offer.follows not in self._seen
            if is_early and now < arrived + _WAIT_FOR_EARLIER_OFFER_SECONDS:
                self._early.append((offer, arrived))
            elif offer.report not in self._sent_at:
                self.late_offers += 1
            elif offer.jobs[0].token not in self._seen and not self.is_leaving:
                runs += self._accept(offer, now)
        return runs

    def notice(self, notice: Notice) -> list[Run]:
        """Adopts the lease that the shard grants, and returns the runs that it wants stopped."""
        self.lease_ms = self.noticed_lease_ms = notice.lease_ms
        return [self.runs[token] for token in notice.stop if token in self.runs]

    def write(self, entry: EntryWrite, now: float, on_stored: OnStored | None = None) -> None:
        """Adds to the journal of a running flow. `on_stored` is called once the broker has the entry."""
        if (run := self.runs.get(entry.token)) is not None and not run.is_lingering:
            run.note_write(entry)
            run.awaited_writes += on_stored is not None
            self.writes.add(entry, now, on_stored and partial(run.note_stored, on_stored))

    def conclude(self, run: Run, outcome: Outcome) -> None:
        self._add_outcome(run, outcome)
        if self.behind and not _ends_turn(outcome):
            self.hand_back_line(outcome.token)

    def hand_back_line(self, after: int) -> None:
        """Hands back all that waits behind a token, directly or not."""
        while (run := self.behind.pop(after, None)) is not None:
            run.is_waiting, after = False, run.job.token
            self.waiting_bytes -= len(run.job.payload or b"")
            self._add_outcome(run, Outcome(after, "handed_back"))

    def tell_running(self, run: Run) -> None:
        run.start_is_reported, run.reported_progress = True, run.progress
        self.running_news[run.job.token] = Running(run.job.token, run.started_at or 0, *(run.progress or ()))

    def report(
        self, now: float, free_slots: int, prefetch: int, prefetch_bytes: int, line_ahead: int = 0
    ) -> Report:
        """Makes the next report. Call `acknowledge` or `fail` before the one after."""
        self.is_heartbeat = not self._has_news(now, free_slots, prefetch)
        self._number += 1
        self._sent_at[self._number] = self.reported_at = now
        self._raise_floor(now)
        writes, written_bytes = self.writes.take(_MOST_OUTCOME_BYTES)
        count, self._in_flight_bytes = self._what_fits(_MOST_OUTCOME_BYTES - written_bytes)
        outcomes, self.outcomes = self.outcomes[:count], self.outcomes[count:]
        send_types = now >= self._types_sent_at + _TYPES_EVERY_SECONDS
        if send_types:
            self._types_sent_at = now
        self.in_flight = Report(
            worker=self.worker,
            queue=self.queue,
            number=self._number,
            floor=self._floor,
            lease_ms=self._asked_lease_ms,
            partitions=self.partitions,
            notices_partition=self.notices_partition,
            free_slots=free_slots,
            prefetch=prefetch,
            prefetch_bytes=prefetch_bytes,
            held=_ranges([*self.runs, *(outcome.token for outcome in self.outcomes)]),
            stopping=[token for token, run in self.runs.items() if run.stop_reason],
            running=list(self.running_news.values()),
            outcomes=outcomes,
            types=self._types if send_types else None,
            noticed_lease_ms=None if self.wants_notice else self.noticed_lease_ms,
            leaving=self.is_leaving and not self.outcomes and not self.writes.unsent,
            flows=self._flows,
            writes=writes,
            reads=self.reads.take(now),
            line_ahead=line_ahead,
        )
        self.running_news, self.must_report, self.wants_notice = {}, bool(self.outcomes), False
        self.asked_slots, self.asked_jobs = free_slots, free_slots + prefetch
        return self.in_flight

    def acknowledge(self) -> list[Run]:
        """Returns the runs whose turn has come. Any sooner, a crash could repeat a job after the next."""
        assert self.in_flight is not None
        outcomes = self.in_flight.outcomes if self.behind else ()
        runs = [
            self.behind.pop(each.token) for each in outcomes if each.token in self.behind and _ends_turn(each)
        ]
        self.waiting += len(runs)
        self.unreported_bytes -= self._in_flight_bytes
        self.has_left, self.renewed_at, self.in_flight = self.in_flight.leaving, self.reported_at, None
        self.writes.acknowledge()
        return runs

    def fail(self) -> None:
        """Takes back the report in flight, to send its outcomes again. The shard ignores repeats."""
        assert self.in_flight is not None
        self.outcomes[:0] = self.in_flight.outcomes
        self.writes.fail()
        self.running_news = {running.token: running for running in self.in_flight.running} | self.running_news
        self.in_flight, self._types_sent_at = None, float("-inf")

    def _has_news(self, now: float, free_slots: int, prefetch: int) -> bool:
        return (
            bool(self.must_report or self.is_leaving or self.runs or self.outcomes)
            or self.noticed_lease_ms is None
            or free_slots != self.asked_slots
            or free_slots + prefetch > self.asked_jobs
            or now > self.renewed_at + 2 * self.heartbeat_seconds  # it may have been taken for gone
        )

    def _add_outcome(self, run: Run, outcome: Outcome) -> None:
        if run.job.journal is not None:
            self.writes.release(outcome.token, inf)
            self.must_report = True
        self.outcomes.append(outcome)
        self.unreported_bytes += (size_bytes := _size_bytes(outcome))
        if outcome.started_at is not None:
            self._mean_outcome_bytes += (size_bytes - self._mean_outcome_bytes) * _SMOOTHING
        if not outcome.still_running:
            del self.runs[outcome.token]
        if outcome.outcome == "handed_back" and run.started_at is not None and not run.start_is_reported:
            self.tell_running(run)  # whether it started decides whether it is rolled back

    def _accept(self, offer: Offer, now: float) -> list[Run]:
        self._seen[offer.jobs[0].token] = offer.report
        self.lease_ms = offer.lease_ms
        asked_at = self._sent_at[offer.report]
        start_by = min(now + START_WITHIN_SECONDS, asked_at + offer.lease_ms / 3000)
        runs = []
        for job in offer.jobs:
            run = self.runs[job.token] = Run(job, self.queue, start_by)
            self.waiting_bytes += len(job.payload or b"")
            if job.start_within_ms is not None:
                run.start_by = min(start_by, asked_at + job.start_within_ms / 1000)
            if job.after is None:
                runs.append(run)
                continue
            self.behind[job.after] = run
            if job.after not in self.runs:  # that one was lost on its way here, or has ended already
                self.hand_back_line(job.after)
        self.waiting += len(runs)
        self.asked_slots -= len(runs)
        self.asked_jobs -= len(offer.jobs)
        return runs

    def _what_fits(self, most_bytes: int) -> tuple[int, int]:
        """How many of the outcomes go in the next report, and their size. None overtakes its run's writes."""
        writing = {write.entry.token for write in self.writes.unsent}
        size_bytes = 0
        for count, outcome in enumerate(
            self.outcomes if writing or self.unreported_bytes > most_bytes else ()
        ):
            if size_bytes > most_bytes or outcome.token in writing:
                return count, size_bytes
            size_bytes += _size_bytes(outcome)
        return len(self.outcomes), self.unreported_bytes

    def _raise_floor(self, now: float) -> None:
        oldest_at = now - self.lease_ms / 3000
        while self._sent_at.get(self._floor, float("-inf")) < oldest_at:
            self._sent_at.pop(self._floor, None)
            self._floor += 1
        while self._seen and self._seen[first := next(iter(self._seen))] < self._floor:
            del self._seen[first]


def _ends_turn(outcome: Outcome) -> bool:
    """Whether it is sure to end its job. A reason says that the result was dropped, which fails a child."""
    return outcome.outcome == "completed" and outcome.reason is None


def _size_bytes(outcome: Outcome) -> int:
    size_bytes = 32 + len(outcome.result or b"")
    if outcome.entries:
        size_bytes += _text_bytes(*outcome.entries) + 2 * len(outcome.entries)  # each has its length
    if (error := outcome.error) is not None:
        return size_bytes + _text_bytes(error.type, error.message, error.trace)
    if outcome.reason or outcome.progress or outcome.budget:
        message = None if outcome.progress is None else outcome.progress.message
        return size_bytes + _text_bytes(outcome.reason, outcome.budget, message)
    return size_bytes


def _text_bytes(*texts: str | None) -> int:
    return sum(len(text) if text.isascii() else len(text.encode()) for text in texts if text)


def _ranges(tokens: list[int]) -> list[TokenRange]:
    """Covers the tokens, which may repeat, with as few ranges as can be."""
    tokens.sort()
    gaps = [(last, first) for last, first in pairwise(tokens) if first - last > 1]
    firsts, lasts = tokens[:1] + [first for _, first in gaps], [last for last, _ in gaps] + tokens[-1:]
    return list(map(TokenRange, firsts, lasts))
