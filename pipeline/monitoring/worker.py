"""A worker's health and metrics. Without `--http-port`, nothing is counted or watched."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import cycle, islice

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from pipeline.base.event_loop import shared_loop
from pipeline.base.threads import repeating
from pipeline.client.link import Inquiry, Question
from pipeline.monitoring.endpoint import serving
from pipeline.worker import Worker
from pipeline.worker.protocol.run import Run
from pipeline.worker.protocol.slots import Slots
from pipeline_state.records.commands import Outcome
from pipeline_state.records.priorities import BUCKETS
from pipeline_state.records.rejections import quoted

PATIENCE_SECONDS = 10
_POLL_SECONDS = 2
_QUEUES_IN_A_TURN = 2  # so that an idle worker's requests do not grow with its queues

_SECONDS_BUCKETS = (0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 120, 600, 3600)


@contextmanager
def monitoring_worker(worker: Worker, host: str, port: int) -> Iterator[None]:
    """Serves the worker's probes and metrics meanwhile."""
    health = WorkerHealth(worker)
    with (
        serving(host, port, health, WorkerMetrics(worker).registry),
        repeating("health", health.poll, _POLL_SECONDS),
    ):
        yield


class WorkerHealth:
    """Answers a worker's probes. Only the processor knows if a quiet queue is empty, so `poll` asks it."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._inquiries: dict[str, tuple[Inquiry, float]] = {}  # by queue, with when it was asked
        self._starved_since: dict[str, float] = {}
        self._finished: dict[str, int] = {}
        self._turns: Iterator[str] | None = None
        self._loop_pinged_at: float | None = None

    def poll(self) -> None:
        if (shared := self._worker.shared) is None:
            return
        slots, now = shared.slots, time.monotonic()
        has_room = len(slots.running) + slots.waiting < slots.count and not slots.is_draining
        self._turns = self._turns or cycle(slots.sessions)
        turn = set(islice(self._turns, _QUEUES_IN_A_TURN))
        for queue, session in slots.sessions.items():
            inquiry, _ = self._inquiries.get(queue, (None, 0))
            if inquiry is not None and not inquiry.done():
                continue
            is_wanting = has_room and session.finished == self._finished.get(queue, 0)
            self._finished[queue] = session.finished
            has_jobs = inquiry is not None and inquiry.exception() is None and inquiry.result().startable > 0
            # The count covers all buckets, so it says nothing to a worker that serves only some.
            if is_wanting and has_jobs and len(set(self._worker.options.buckets)) == len(BUCKETS):
                self._starved_since.setdefault(queue, now)
            else:
                self._starved_since.pop(queue, None)
            self._inquiries.pop(queue, None)
            if queue in turn or queue in self._starved_since:
                self._inquiries[queue] = (self._worker.app._link.ask(Question("queue", queue)), now)
        if self._loop_pinged_at is None:
            self._loop_pinged_at = now
            shared_loop().call_soon_threadsafe(setattr, self, "_loop_pinged_at", None)

    def faults(self) -> list[str]:
        if (shared := self._worker.shared) is None:
            return []
        now, faults = time.monotonic(), []
        for queue, session in shared.slots.sessions.items():
            if PATIENCE_SECONDS < (seconds := now - session.renewed_at) < float("inf"):
                faults.append(
                    f"Kafka has acknowledged no report for queue {quoted(queue)} for {seconds:.0f} s."
                )
            elif (seconds := now - self._starved_since.get(queue, now)) > PATIENCE_SECONDS:
                faults.append(
                    f"Queue {quoted(queue)} has jobs, and a slot has been free for {seconds:.0f} s."
                )
        if (seconds := now - (self._loop_pinged_at or now)) > 6 * PATIENCE_SECONDS:
            faults.append(f"An async handler has blocked the event loop for {seconds:.0f} s.")
        return faults

    def waits(self) -> list[str]:
        now = time.monotonic()
        silent = [
            f"No processor has answered for queue {quoted(queue)} for {now - asked_at:.0f} s."
            for queue, (inquiry, asked_at) in self._inquiries.copy().items()
            if not inquiry.done() and now - asked_at > PATIENCE_SECONDS
        ]
        return silent or ([] if self._worker.is_ready else ["It is starting, or stopping."])


class WorkerMetrics:
    """Counts runs. Labels are the worker's own queues and types, so no producer can add to them."""

    def __init__(self, worker: Worker) -> None:
        self.registry = registry = CollectorRegistry()
        self._kinds = worker.app._catalog.kinds
        self._runs = Counter(
            "pipeline_runs", "Runs that ended.", ["queue", "type", "outcome"], registry=registry
        )
        self._run_seconds = Histogram(
            "pipeline_run_seconds",
            "How long handlers ran.",
            ["queue", "type"],
            buckets=_SECONDS_BUCKETS,
            registry=registry,
        )
        self._wait_seconds = Histogram(
            "pipeline_wait_seconds",
            "From falling due to starting.",
            ["queue"],
            buckets=_SECONDS_BUCKETS,
            registry=registry,
        )

        def gauge(name: str, meaning: str, count: Callable[[Slots], int]) -> None:
            metric = Gauge(f"pipeline_worker_{name}", meaning, registry=registry)
            metric.set_function(lambda: 0 if worker.shared is None else count(worker.shared.slots))

        gauge("slots", "How many jobs may run at once.", lambda slots: slots.count)
        gauge("running_jobs", "Jobs that take up a slot.", lambda slots: len(slots.running))
        gauge("prefetched_jobs", "Offered jobs that wait for a slot.", lambda slots: slots.waiting)
        gauge("stuck_handlers", "Handlers that timed out and would not stop.", lambda own: len(own.lingering))
        worker.observers.append(self._note_run)

    def _note_run(self, run: Run, outcome: Outcome) -> None:
        job_type = run.job.type if run.job.type in self._kinds else "(unknown)"
        self._runs.labels(run.queue, job_type, outcome.outcome).inc()
        self._run_seconds.labels(run.queue, job_type).observe(time.monotonic() - run.began)
        self._wait_seconds.labels(run.queue).observe(
            max(0, (run.started_at or 0) - run.job.scheduled_for) / 1000
        )
