"""Which offered job gets each of a worker's slots, and when a run must stop. No I/O, and no threads."""

import itertools
from collections.abc import Iterable
from heapq import heapify, heappop, heappush

from pipeline.base.durations import describe
from pipeline.worker.protocol.pace import Pace
from pipeline.worker.protocol.run import Run, StopReason
from pipeline.worker.protocol.session import MOST_UNREPORTED_BYTES, Session
from pipeline_state.records.commands import Failure, Outcome
from pipeline_state.records.messages import Notice, Offer

MOST_BYTES = 32 * 2**20

_REPORT_STARTS_AFTER_SECONDS = 0.05  # a shorter run costs one fact, and not two
_LINGERS_AFTER_SECONDS = 0.25
# Shares of a lease with no acknowledgement. All come before the shard can give a key to another worker.
_STOP_KEYED_AT = 0.7
_KILL_KEYED_AT = 0.8
_EXIT_AT = 0.9
_DOUBT_FLOWS_AT = 0.9
_START_NOTHING_AT_BYTES = 2 * MOST_UNREPORTED_BYTES  # jobs that were fetched ahead go back


class Slots:
    """A worker's runs. `now` is monotonic seconds, and `at` the time of day in ms, which decides nothing."""

    def __init__(self, sessions: Iterable[Session], count: int) -> None:
        self.sessions = {session.queue: session for session in sessions}
        self.count = count
        self.running: set[Run] = set()  # those that take up a slot
        self.lingering: set[Run] = set()
        self.waiting = 0
        self.is_draining = False
        self.kill_after_seconds: float | None = None  # from a stop, if the pool can kill a run
        self.pace = Pace()
        self.passed_over: dict[str, None] = {}  # queues that deserved a slot and got none, longest first
        self.to_interrupt: list[Run] = []
        self.timed_out: list[tuple[Run, Outcome]] = []
        self._heap: list[tuple[int, int, Run]] = []
        self._read: list[Run] = []  # flows whose journals have just come in full
        self._order = itertools.count()
        self._suspect: Run | None = None
        self._last_priority = 0

    @property
    def finished(self) -> int:
        return sum(session.finished for session in self.sessions.values())

    def receive(self, queue: str, offers: Iterable[Offer], now: float) -> None:
        self._wait_for_slots(self.sessions[queue].receive(offers, now))
        if self.is_draining:
            self.drain()

    def acknowledge(self, queue: str) -> None:
        """Takes note that the broker has a queue's report."""
        self._wait_for_slots(self.sessions[queue].acknowledge())

    def notice(self, notice: Notice, now: float) -> None:
        session = self.sessions[notice.queue]
        for run in session.notice(notice):
            self.stop(run, "asked", now)
        if notice.page is not None and (read := session.reads.receive(notice.page)) is not None:
            self._read.append(read)

    def take(self, now: float, at: int) -> list[Run]:
        """The runs to start now."""
        started, self._read = self._read, []
        while self._heap and len(self.running) < self.count:
            run = heappop(self._heap)[2]
            if not run.is_waiting:
                continue
            session, journal = self.sessions[run.queue], run.job.journal
            if (
                now > run.start_by
                or session.unreported_bytes > _START_NOTHING_AT_BYTES
                or (journal is not None and session.writes.size_bytes > MOST_BYTES)
                or (run.job.suspect and self._suspect in self.running)
            ):
                self._hand_back(run)
                continue
            self._end_wait(run)
            run.began, run.started_at, self._last_priority = now, at, run.job.priority
            self.running.add(run)
            if journal is None or journal.cursor is None:
                started.append(run)
            else:
                session.reads.begin(run, journal.entries, journal.cursor)
            if run.job.suspect:
                self._suspect = run
            if self.passed_over:
                self.passed_over.pop(run.queue, None)
        return started

    def finish(self, run: Run, outcome: Outcome, now: float) -> Outcome | None:
        """Ends a run, and returns the outcome that is reported if it is the handler's own.

        A handler that was told to stop may have returned early, so what it returned does not count.
        """
        session = self.sessions[run.queue]
        if run.is_lingering:
            if run in self.lingering:  # unless the worker has left
                self.lingering.remove(run)
                session.conclude(run, Outcome(run.job.token, "handed_back"))
            return None
        self.running.remove(run)
        session.finished += 1
        self.pace.note(now - run.began, now, is_behind=self.waiting > 0)
        if run.stop_reason is not None:
            self._conclude_stopped(run, now, still_running=False)
            return None
        session.conclude(run, outcome)
        return outcome

    def stop(self, run: Run, reason: StopReason, now: float) -> None:
        if run.is_waiting:
            self._hand_back(run)
        elif run.stop_reason is None:
            run.stop_reason, run.stopped = reason, now
            if self.sessions[run.queue].reads.abandon(run):  # no pool has it yet
                self.running.remove(run)
                self._conclude_stopped(run, now, still_running=False)
            else:
                self.to_interrupt.append(run)

    def sweep(self, now: float) -> None:
        """Acts on the passing of time."""
        for queue, session in self.sessions.items():
            if session.has_early_offers:
                self.receive(queue, (), now)
            for after in [after for after, run in session.behind.items() if now > run.start_by]:
                session.hand_back_line(after)
        late = [run for _, _, run in self._heap if now > run.start_by and run.is_waiting]
        for run in late:
            self._hand_back(run)
            if run.job.priority <= self._last_priority and len(self.sessions) > 1:
                self.passed_over[run.queue] = None
        if len(self._heap) > self.waiting:
            self._heap = [entry for entry in self._heap if entry[2].is_waiting]
            heapify(self._heap)
        for run in list(self.running):
            self._watch(run, now)

    def drain(self) -> None:
        """Takes no more work, and hands back what has not started."""
        self.is_draining = True
        while self._heap:
            if (run := heappop(self._heap)[2]).is_waiting:
                self._hand_back(run)
        for session in self.sessions.values():
            for after in list(session.behind):
                session.hand_back_line(after)

    def leave(self, now: float) -> None:
        """Gives up what still runs. A key stays held until the lease ends, as its handler outlives this."""
        for run in list(self.running):
            self._linger(run, now)
        for session in self.sessions.values():
            for token, run in list(session.runs.items()):
                if run.job.key is None:
                    self.lingering.discard(run)
                    session.conclude(run, Outcome(token, "handed_back"))
            session.is_leaving = session.must_report = True

    def overstaying(self, now: float) -> list[Run]:
        """Keyed runs whose lease is nearly over: another worker may soon start their successors."""
        return [
            run
            for run in self.running | self.lingering
            if run.job.key is not None
            and self._lease_used(run, now) > _EXIT_AT
            and now > run.stopped + min(_LINGERS_AFTER_SECONDS, self.sessions[run.queue].lease_ms / 10_000)
        ]

    def _watch(self, run: Run, now: float) -> None:
        timeout_ms = run.job.timeout_ms
        if timeout_ms is not None and now >= run.began + timeout_ms / 1000:
            self.stop(run, "timeout", now)
        if run.job.key is not None and self._lease_used(run, now) > _STOP_KEYED_AT:
            self.stop(run, "asked", now)
        if run.job.journal is not None:
            run.may_be_lost |= self._lease_used(run, now) > _DOUBT_FLOWS_AT
            # Its step has ended, or its handler has not begun, so no work is lost.
            if run.may_be_lost and (run.awaited_writes or run in self.sessions[run.queue].reads):
                self.stop(run, "asked", now)
            if run not in self.running:
                return
            self.sessions[run.queue].writes.release(run.job.token, now - _REPORT_STARTS_AFTER_SECONDS)
        if run.stop_reason is not None and self.kill_after_seconds is not None:
            is_key_at_risk = run.job.key is not None and self._lease_used(run, now) > _KILL_KEYED_AT
            if not run.must_be_killed and (is_key_at_risk or now >= run.stopped + self.kill_after_seconds):
                run.must_be_killed = True
                self.to_interrupt.append(run)
        elif run.stop_reason == "timeout" and now >= run.stopped + _LINGERS_AFTER_SECONDS:
            self._linger(run, now)
            return
        if run.progress != run.reported_progress or (
            not run.start_is_reported and now >= run.began + _REPORT_STARTS_AFTER_SECONDS
        ):
            self.sessions[run.queue].tell_running(run)

    def _lease_used(self, run: Run, now: float) -> float:
        session = self.sessions[run.queue]
        # The offer proves that its report arrived, even if the acknowledgement has not.
        renewed_at = max(session.renewed_at, run.began - session.lease_ms / 3000)
        return (now - renewed_at) * 1000 / session.lease_ms

    def _linger(self, run: Run, now: float) -> None:
        """Frees the slot of a handler that will not stop, so that stuck threads do not use up the worker."""
        run.is_lingering = True
        self.running.remove(run)
        self.lingering.add(run)
        self._conclude_stopped(run, now, still_running=True)

    def _conclude_stopped(self, run: Run, now: float, *, still_running: bool) -> None:
        outcome = Outcome(run.job.token, "handed_back", still_running=still_running)
        if run.stop_reason == "timeout":
            message = f"the handler outlasted its timeout of {describe(run.job.timeout_ms or 0)}"
            finished_at = (run.started_at or 0) + int((now - run.began) * 1000)
            failure = Failure("Timeout", message)
            outcome = Outcome(
                run.job.token,
                "failed",
                run.started_at,
                finished_at,
                error=failure,
                still_running=still_running,
            )
            self.timed_out.append((run, outcome))
        self.sessions[run.queue].conclude(run, outcome)

    def _wait_for_slots(self, runs: list[Run]) -> None:
        self.waiting += len(runs)
        for run in runs:
            heappush(self._heap, (run.job.priority, next(self._order), run))

    def _hand_back(self, run: Run) -> None:
        session, after = self.sessions[run.queue], run.job.after
        if after is not None and after in session.behind:
            session.hand_back_line(after)
        else:
            self._end_wait(run).conclude(run, Outcome(run.job.token, "handed_back"))

    def _end_wait(self, run: Run) -> Session:
        session = self.sessions[run.queue]
        run.is_waiting = False
        self.waiting -= 1
        session.waiting -= 1
        session.waiting_bytes -= len(run.job.payload or b"")
        return session
