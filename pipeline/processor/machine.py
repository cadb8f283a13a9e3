"""The life of one shard in one process: fence, restore, step and pulse, and after any failure open again.

It has no thread and no Kafka. Its driver calls `advance` and sleeps, and its `Host` does the I/O. So
production, the simulation and the test harness run the same recovery, which is the same code as start-up.
"""

import logging
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing, suppress

from msgspec.structs import replace

from pipeline.errors import PipelineError
from pipeline.processor.checkpoint import Checkpoint, UnusableState, require_usable
from pipeline.processor.host import CommitFailed, Host
from pipeline.processor.inbox import Inbox
from pipeline.processor.incoming import Incoming
from pipeline.processor.job_events import log_decisions
from pipeline.processor.replica import Replica
from pipeline.processor.step import CHECKPOINT_EVERY_MS, LINGER_MS, Stepper, prove_restore
from pipeline.wire.topics import home_shard
from pipeline_state.commands.set_aside import Culprits
from pipeline_state.engine import Engine
from pipeline_state.model.blame import RuleFailed
from pipeline_state.model.recorder import STEP_BYTES
from pipeline_state.store.disk import DiskFailure, OutsideFailure

_SMALLEST_STEP_BYTES = 16_384
_LEAST_PULSE_GAP_MS = 250
_LONGEST_SLEEP_MS = 1000
_FIRST_PAUSE_MS = 250
_LONGEST_PAUSE_MS = 5000

log = logging.getLogger("pipeline.processor")


class BrokerClock:
    """A shard's time: the broker's, advanced by the monotonic clock between records.

    It is never ahead of the broker, so no job starts early.
    """

    def __init__(self, appended_at: int, monotonic: Callable[[], int]) -> None:
        self._monotonic = monotonic
        self._offset_ms = appended_at - monotonic()

    def now(self) -> int:
        return self._monotonic() + self._offset_ms

    def observe(self, appended_at: int) -> None:
        """Moves up to the time of a record that was read, which the broker's clock has at least reached."""
        self._offset_ms = max(self._offset_ms, appended_at - self._monotonic())

    def limit(self, appended_at: int, sent_at_monotonic: int) -> None:
        """Undoes drift: when a pulse was sent, it was no later than the time that the pulse got."""
        self._offset_ms = min(self._offset_ms, appended_at - sent_at_monotonic)


class ShardMachine:
    """Runs a shard, on one thread at a time. Others may read its attributes, and `insist_on_commit`."""

    def __init__(
        self, number: int, host: Host, most_step_bytes: int = STEP_BYTES, linger_ms: int = LINGER_MS
    ) -> None:
        self.number, self._host, self._linger_ms = number, host, linger_ms
        self.stepper: Stepper | None = None  # set while it serves
        self.failure: str | None = None  # until a step succeeds
        self.progressed_at = host.monotonic_ms()
        self.step_bytes = self._most_step_bytes = most_step_bytes
        self.step_ms = self.restore_ms = 0
        self._culprits = Culprits()
        self._opening: Generator[int, None, None] | None = None
        self._pause_ms = 0
        self._pause_ends_at: int | None = None
        self._pulsed_at = 0

    @property
    def is_open(self) -> bool:
        return self._opening is not None

    def may_open(self) -> bool:
        return not self.is_open and not self.pause_left_ms()

    def pause_left_ms(self) -> int:
        """The wait before the next opening: none after a lone failure, and ever more while they go on."""
        return 0 if self._pause_ends_at is None else max(0, self._pause_ends_at - self._host.monotonic_ms())

    def open(self) -> None:
        """Begins an opening. Call it only as the shard's owner, since the next `advance` fences any other."""
        now = self._host.monotonic_ms()
        if self._pause_ends_at is not None:
            is_repeat = self._pause_ms and now < self._pause_ends_at + _LONGEST_PAUSE_MS
            self._pause_ms = min(2 * self._pause_ms, _LONGEST_PAUSE_MS) if is_repeat else _FIRST_PAUSE_MS
        self._pause_ends_at = now + self._pause_ms
        self._opening = self._run()

    def advance(self) -> int:
        """Restores a batch or makes a step. Returns the milliseconds to sleep, unless input comes first.

        A failure closes the shard.
        """
        try:
            return 0 if self._opening is None else next(self._opening)
        except Exception as error:
            self.close()
            self._learn_from(error)
            return 0

    def close(self) -> None:
        opening, self._opening, self.stepper = self._opening, None, None
        if opening is not None:
            opening.close()

    def insist_on_commit(self) -> None:
        """Makes the next step commit, which is how a shard learns that it has had another owner."""
        if (stepper := self.stepper) is not None:
            stepper.must_commit = True

    def _run(self) -> Generator[int, None, None]:
        host, began = self._host, self._host.monotonic_ms()
        with ExitStack() as cleanup:
            writer = cleanup.enter_context(closing(host.fence()))
            clock = BrokerClock(host.broker_time(), host.monotonic_ms)
            cleanup.callback(host.folder.close)
            replica = Replica(self.number, host.state_log, host.folder, clock.now())
            for records in replica.catch_up():
                replica.check_time(clock.now())
                if records:
                    self.progressed_at = host.monotonic_ms()
                yield 0
            require_usable(replica.disk, host.topics.state, replica.end.topic_id)
            inbox, checkpoint = self._open_inbox(prove_restore(writer, replica), replica.end.topic_id)
            cleanup.callback(host.unfollow, inbox)
            host.follow(inbox, inbox.feeds)
            now = max(clock.now(), checkpoint.at)
            engine = Engine(replica.disk, now, self.number, self._is_home, self._culprits)
            engine.set_has_links(inbox.has_links)
            self.restore_ms, self._pulsed_at = host.monotonic_ms() - began, 0
            figures = {"records": replica.records, "seconds": self.restore_ms / 1000}
            log.info(
                "Shard %d is open, after restoring %s records in %.1f s.",
                *(self.number, f"{replica.records:,}", figures["seconds"]),
                extra={"event": "shard_opened", "shard": self.number, **figures},
            )
            self.stepper = stepper = Stepper(self.number, host, engine, inbox, writer, replica, checkpoint)
            while True:
                yield self._step(stepper, clock)

    def _open_inbox(self, checkpoint: Checkpoint, state_topic_id: str) -> tuple[Inbox, Checkpoint]:
        """Opens input at the checkpoint, or at the beginning of a topic that has been made anew."""
        topics = self._host.topics
        ids = {name: topic.id for name, topic in self._host.input_topics(fresh=True).items() if topic.id}
        new = {name for name in ids if checkpoint.topic_ids.get(name, ids[name]) != ids[name]}
        checkpoint = replace(
            checkpoint,
            offsets=[place for place in checkpoint.offsets if place[0] not in new],
            topic_ids=checkpoint.topic_ids | ids | {topics.state: state_topic_id},
            taken_early=[] if topics.enqueue in new else checkpoint.taken_early,
        )
        offsets = {(name, number): at for name, number, at in checkpoint.offsets}
        inbox = Inbox(topics, self.number, offsets, checkpoint.taken_early, has_links=self._has_links())
        for feed in inbox.feeds:
            if feed.topic in new:
                lost = (
                    f"{feed.topic} has been deleted and made again, so it is read from its beginning. "
                    "Any record that was unread when it was deleted is gone."
                )
                feed.add(Incoming(feed.topic, feed.partition, -1, 0, None, lost=lost))
        return inbox, checkpoint

    def _step(self, stepper: Stepper, clock: BrokerClock) -> int:
        host, began, committed = self._host, self._host.monotonic_ms(), stepper.checkpoint
        self._follow_topics(stepper)
        effects = stepper.step(clock.now(), self.step_bytes, self._linger_ms)
        self.failure, self.progressed_at = None, host.monotonic_ms()
        self.step_ms = self.progressed_at - began
        if stepper.checkpoint is not committed:
            self.step_bytes = min(self._most_step_bytes, self.step_bytes + self.step_bytes // 8)
        clock.observe(stepper.latest_append_at)
        if effects is not None:
            log_decisions(effects)
            host.note_step(stepper.engine, effects)
        times = (stepper.next_step_at(), stepper.checkpoint.at + CHECKPOINT_EVERY_MS)
        wake_at = min(self._pulse_if_due(stepper.engine, clock), *(at for at in times if at is not None))
        return max(0, min(wake_at - clock.now(), _LONGEST_SLEEP_MS))

    def _pulse_if_due(self, engine: Engine, clock: BrokerClock) -> int:
        """Appends a pulse, which lets leases expire and keeps the clock true. Returns the next's time."""
        routine = self._pulsed_at + CHECKPOINT_EVERY_MS
        due_at = max(min(engine.pulse_due_at() or routine, routine), self._pulsed_at + _LEAST_PULSE_GAP_MS)
        if clock.now() < due_at:
            return due_at
        self._pulsed_at, sent_at = clock.now(), self._host.monotonic_ms()
        self._host.pulse(lambda appended_at: clock.limit(appended_at, sent_at))
        return self._pulsed_at + _LEAST_PULSE_GAP_MS

    def _follow_topics(self, stepper: Stepper) -> None:
        """Follows an input topic's new partitions, and raises if it has been deleted and made again."""
        shards = self._host.shards
        if self._has_links() and not stepper.inbox.has_links:
            raise OutsideFailure(f"{self._host.topics.links} is a new topic")
        for name, topic in self._host.input_topics(fresh=False).items():
            if topic.id and topic.id != stepper.checkpoint.topic_ids.get(name):
                raise OutsideFailure(f"{name} is a new topic")
            for partition in range(self.number + shards, topic.partitions, shards):
                if feed := stepper.inbox.add_partition(name, partition):
                    self._host.follow(stepper.inbox, [feed])

    def _has_links(self) -> bool:
        links = self._host.input_topics(fresh=False).get(self._host.topics.links)
        return links is None or links.partitions >= self._host.shards

    def _is_home(self, queue: str) -> bool:
        return home_shard(queue, self._host.shards) == self.number

    def _learn_from(self, error: Exception) -> None:
        """Logs why the shard closed, and arranges that its next opening does not fail in the same way."""
        # Only its text is kept: the error's traceback would keep the producer and the store alive.
        self.failure, fields = str(error), {"event": "shard_failed", "shard": self.number}
        if isinstance(error, RuleFailed):
            message = "Shard %d drops a step, and sets its cause aside: %s. This is a bug in pipeline."
            logging.getLogger("pipeline.rules").error(
                message, self.number, self.failure, exc_info=error, extra=fields | {"event": "set_aside"}
            )
            if self._culprits.add(error):
                self._pause_ms, self._pause_ends_at = 0, None
        elif isinstance(error, UnusableState):
            log.error("Shard %d cannot be served: %s", self.number, self.failure, extra=fields)
        elif isinstance(error, CommitFailed) and error.is_fenced:
            log.info("Shard %d was taken over, or its transaction timed out.", self.number, extra=fields)
        else:
            is_outage = isinstance(error, (OutsideFailure, PipelineError, OSError, *self._host.outages))
            message = "Shard %d closed, and will be opened again: %s"
            log.error(message, self.number, self.failure, exc_info=None if is_outage else error, extra=fields)
        if not isinstance(error, RuleFailed):  # its last step may have been too large
            self.step_bytes = min(self.step_bytes, max(self.step_bytes // 2, _SMALLEST_STEP_BYTES))
        if isinstance(error, DiskFailure):
            with suppress(OSError):
                self._host.folder.delete()
        self._host.note_failure(error)
