"""Expires the leases of workers that have gone silent.

A lease is judged only by the append time of a record read from `outcomes`, which proves that no
earlier report is still waiting. While tokens are out, the shard keeps a pulse on that topic. So a gap in
it means that the shard or the broker was away, and not the workers, who then get a full lease.
"""

import math

from pipeline_state.commands.delivery.settling import settle
from pipeline_state.model.recorder import Recorder
from pipeline_state.records.commands import Outcome

PULSE_AFTER_MS = 1_500
OUTAGE_MS = 3_500
_SWEEP_MS = 1_000


class Leases:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._heard_at = recorder.now
        self._sweep_at = 0
        self._next_deadline = math.inf  # among the workers that have fallen silent
        self._renew_all(recorder.now)

    def hear(self, at: int) -> None:
        """Takes note of a record on `outcomes`, after it was handled."""
        if at - self._heard_at > OUTAGE_MS:
            self._renew_all(at)
        self._heard_at = max(self._heard_at, at)
        if at >= self._sweep_at:
            self._expire(at)

    def pulse_due_at(self) -> int | None:
        """When the shard should append a pulse, if no report comes first."""
        crews = self._recorder.state.crews.by_queue.values()
        if not any(worker.tokens for crew in crews for worker in crew.workers.values()):
            return None
        return int(min(self._heard_at + PULSE_AFTER_MS, self._next_deadline))

    def _renew_all(self, at: int) -> None:
        self._next_deadline = math.inf
        for crew in self._recorder.state.crews.by_queue.values():
            for worker in crew.workers.values():
                if worker.tokens:
                    worker.deadline = max(worker.deadline or 0, at + worker.lease_ms)

    def _expire(self, at: int) -> None:
        self._next_deadline = math.inf
        for crew in self._recorder.state.crews.by_queue.values():
            for worker in list(crew.workers.values()):
                if worker.deadline is not None and worker.deadline > at:
                    if worker.tokens and at - worker.reported_at >= PULSE_AFTER_MS:
                        self._next_deadline = min(self._next_deadline, worker.deadline)
                    continue
                # The last go first, while those in a line still wait their turn, and so count no loss.
                for number in sorted(worker.tokens, reverse=True):
                    outcome = Outcome(number, "handed_back") if worker.is_unassigned else None
                    settle(self._recorder, crew, worker, number, outcome)
                del crew.workers[worker.id]
        self._recorder.state.crews.drop_empty()
        self._sweep_at = int(min(at + _SWEEP_MS, self._next_deadline))
