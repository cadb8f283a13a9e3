"""Replays each shard's history up to the step that its `state` ends with, and compares the two."""

from collections.abc import Iterator
from contextlib import ExitStack

from confluent_kafka import Message
from confluent_kafka.admin import OffsetSpec

from pipeline.audit.journal_checks import JOURNAL_RECORDS
from pipeline.audit.log import HistoryLog, ReadProgress
from pipeline.audit.reconciling import Difference, Reconciler, Totals
from pipeline.audit.replaying import KNOWN_FACTS, UnknownFact
from pipeline.audit.scratch import Scratch
from pipeline.audit.snapshot import Snapshot
from pipeline.kafka.producer import TRANSACTION_TIMEOUT_SECONDS
from pipeline.processor.outgoing import STEP_HEADER
from pipeline_state.store import keys

# Longer than a transaction can stay open, so that a late commit marker is never taken for a difference.
PATIENCE_SECONDS = 3 * TRANSACTION_TIMEOUT_SECONDS
_COMPARED = (keys.JOBS, keys.PAYLOADS, keys.QUEUES, keys.POLICIES, keys.RUN_TIME_SCHEDULES, *JOURNAL_RECORDS)


class Verification:
    """Yields the differences. Afterwards, `totals` says how much was compared."""

    def __init__(self, log: HistoryLog, progress: ReadProgress) -> None:
        self._log, self._progress = log, progress
        self.totals = Totals()

    def __iter__(self) -> Iterator[Difference]:
        log = self._log
        self.totals = Totals(shards=log.namespace.shards)
        for shard in range(self.totals.shards):
            with ExitStack() as stack:
                stored = stack.enter_context(Scratch())
                snapshot = Snapshot(log, shard, stored, _COMPARED)
                snapshot.take(self._progress)
                end = log.committed_ends(log.topic, [shard], PATIENCE_SECONDS)[shard]
                span = range(log.offsets(log.topic, [shard], OffsetSpec.earliest())[shard], end)
                reconciler = Reconciler(shard, stored, self.totals, stack, has_aged=span.start > 0)
                self._progress.begin(f"Replaying shard {shard}", len(span))
                try:
                    yield from self._check(shard, span, snapshot, reconciler)
                except UnknownFact as error:
                    yield Difference(shard=shard, message=f"it cannot be verified. {error}")

    def _check(
        self, shard: int, span: range, snapshot: Snapshot, reconciler: Reconciler
    ) -> Iterator[Difference]:
        wanted = snapshot.checkpoint.last_history_step
        reached = 0  # the last step to end among the facts that were applied
        has_older_step = False
        stray: Message | None = None  # the first of the later records that no committed step accounts for
        latest, latest_end = snapshot.checkpoint.step, None
        for message in self._log.messages({shard: span}, progress=self._progress):
            step = _step_of(message)
            if reached < wanted:
                if (fact := self._log.fact_of(message)).fact not in KNOWN_FACTS:
                    raise UnknownFact(fact, shard, message.offset() or 0)
                yield from reconciler.apply(fact)
                reached = step or reached
                has_older_step |= 0 < reached <= wanted
            elif step is not None and step > latest:
                stray, latest, latest_end = None, step, message
            elif stray is None:
                stray = message

        if not snapshot.ends_in_checkpoint:
            problem = "its state does not end in a checkpoint: a step was torn, or it was altered"
            yield Difference(shard=shard, message=problem)
        if span.start > 0 and wanted and not has_older_step:
            reconciler.forget_history()  # all that the state reflects has aged out
        elif reached != wanted:
            problem = f"history lacks the last fact of step {wanted}, which the state reflects"
            yield Difference(shard=shard, message=problem)
        if latest_end is not None and not snapshot.has_reached(latest, PATIENCE_SECONDS):
            yield self._stray(latest_end)
        if stray is not None:
            yield self._stray(stray)
        yield from reconciler.compare()

    def _stray(self, message: Message) -> Difference:
        fact = self._log.fact_of(message)
        problem = f"no step of the processor wrote the {fact.fact} fact at history offset {message.offset()}"
        return Difference(
            shard=message.partition() or 0, queue=fact.queue, job_id=fact.job_id, message=problem
        )


def _step_of(message: Message) -> int | None:
    """The number of the step that this record is the last fact of."""
    headers = message.headers()
    value = dict(headers).get(STEP_HEADER) if headers else None
    return int(value) if value and value.isdigit() and len(value) < 20 else None
