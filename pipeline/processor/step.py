"""One step, one transaction. This is the only place that orders a shard's durable writes."""

from msgspec import msgpack
from msgspec.structs import replace

from pipeline.processor.checkpoint import Checkpoint, read_checkpoint
from pipeline.processor.host import Host, Writer, consult
from pipeline.processor.inbox import Feed, Inbox
from pipeline.processor.outgoing import Addresser
from pipeline.processor.replica import Replica
from pipeline.processor.routing import Router
from pipeline_state.engine import Engine
from pipeline_state.records.effects import Effects
from pipeline_state.records.policies import MINUTE_MS
from pipeline_state.store import keys

CHECKPOINT_EVERY_MS = MINUTE_MS
# Enqueues get only part of a step, so that during a burst workers hear back often.
_ENQUEUE_SHARE = 4
_HOLD_MS = 500
# An urgent job waits for the step at hand, so after one has overtaken, steps are smaller for a while.
_HASTE, _HASTE_MS = 8, 10_000
# A shard that changes fewer records than this in so long is quiet, and frees its caches.
_QUIET_RECORDS, _QUIET_MS = 500, 2_000
# A small step that nobody waits for stays open so long, or its commit would delay the next job's.
LINGER_MS, _MOST_LINGERING_FACTS = 50, 100
MOST_LINGERING_PARTS = 8  # of groups. Each can be large


def prove_restore(writer: Writer, replica: Replica) -> Checkpoint:
    """Commits a step that changes nothing, or raises if the restore stopped short of the end of `state`.

    No rule may run before this. On a part of the state it could raise, and an innocent job be set aside.
    """
    restored = read_checkpoint(replica.disk)
    checkpoint = replace(restored, step=restored.step + 1)
    change = keys.CHECKPOINT, msgpack.encode(checkpoint)
    offset, at = writer.commit([], [], [change], replica.check_end)
    replica.disk.write([change, replica.position(offset + 1, at)])
    return checkpoint


class Stepper:
    def __init__(
        self,
        shard: int,
        host: Host,
        engine: Engine,
        inbox: Inbox,
        writer: Writer,
        replica: Replica,
        checkpoint: Checkpoint,
    ) -> None:
        self.engine, self.inbox, self.checkpoint = engine, inbox, checkpoint
        self.must_commit = True  # a commit is also how a shard learns that it has been fenced
        self.latest_append_at = 0
        self._host, self._writer, self._replica = host, writer, replica
        self._router = Router(shard, host, engine)
        self._addresser = Addresser(host.codec, host.topics, shard)
        self._first_feed = self._hurry_until = self._linger_until = 0
        self._lingering: Effects | None = None  # of a step that is still open
        self._changed_records, self._counted_since = 0, engine.now()

    def step(self, now: int, step_bytes: int, linger_ms: int) -> Effects | None:
        """Reads input, and commits what follows from it. None if it stays open for the next call."""
        engine, host = self.engine, self._host
        step_bytes //= _HASTE if now < self._hurry_until else 1
        lingering, self._lingering = self._lingering, None
        if lingering is None:
            consult(engine, engine.begin(now, host.policies(), host.deliverable(), step_bytes), host)
            self._linger_until = min(now + linger_ms, self.checkpoint.at + CHECKPOINT_EVERY_MS)
        elif now < self._linger_until:
            engine.resume(lingering, now, host.deliverable())
        else:
            return self._commit(lingering)
        self._read_input(step_bytes)
        effects = engine.finish()
        # Only a new step fires timers, and it must do so before it reads input.
        if (due_at := engine.next_step_at()) is not None:
            self._linger_until = min(self._linger_until, due_at)
        if engine.now() < self._linger_until and self._may_linger(effects):
            self._lingering = effects
            return None
        return self._commit(effects)

    def next_step_at(self) -> int | None:
        """When there is work for a step even if nothing more is fetched."""
        own_at = self.engine.next_step_at() if self._lingering is None else self._linger_until
        times = (own_at, self.inbox.due_at(), self._router.schema_wait.due_at)
        return min((at for at in times if at is not None), default=None)

    def _commit(self, effects: Effects) -> Effects:
        """The store may trail Kafka and never leads it, and nobody is told of what has not committed."""
        engine, host = self.engine, self._host
        if (changes := engine.changes()) or self._needs_commit(effects):
            checkpoint = self._next_checkpoint(effects)
            changes.append((keys.CHECKPOINT, msgpack.encode(checkpoint)))
            records = self._addresser.history(effects.facts, checkpoint.step)
            records += self._addresser.others(effects, self._router.originals)
            inputs = (*self._router.forwards, *self._addresser.inputs(effects, host.shards))
            records += self._addresser.signed(inputs, checkpoint.step)
            deliveries = list(self._addresser.deliveries(effects))
            offset, at = self._writer.commit(deliveries, records, changes, None)
            engine.flush([*changes, self._replica.position(offset + 1, at)])
            self.checkpoint, self.must_commit = checkpoint, False
        host.send(self._addresser.messages(effects))
        self._router.originals.clear()
        self._router.forwards.clear()
        self._shrink_if_quiet(len(changes))
        return effects

    def _read_input(self, step_bytes: int) -> None:
        self._read(self.inbox.foremost)
        self.engine.set_room(step_bytes // _ENQUEUE_SHARE)
        self._router.resume_parked()
        feeds = self.inbox.enqueues
        self._first_feed = (self._first_feed + 1) % len(feeds)
        self._read(feeds[self._first_feed :] + feeds[: self._first_feed])
        if not self.engine.has_room():
            self.engine.set_room(step_bytes // _ENQUEUE_SHARE)
            self._overtake(feeds)

    def _overtake(self, feeds: list[Feed]) -> None:
        """Routes the urgent records that the step has not reached."""
        engine = self.engine
        for overtaking in (feed.overtaking for feed in feeds if feed.overtaking is not None):
            while overtaking.is_due and engine.has_room():
                if overtaking.take(self._router.route_early):
                    self._hurry_until = engine.now() + _HASTE_MS
        self._router.finish()

    def _read(self, feeds: list[Feed]) -> None:
        """Routes records while the step has room. Every feed gives at least one, so that none starves."""
        engine = self.engine
        for feed in feeds:
            for record in feed.take(engine.now()):
                self.latest_append_at = max(self.latest_append_at, record.at)
                if not self._router.route(record):  # it must be parked, and there is no room
                    feed.put_back(record, engine.now() + _HOLD_MS)
                    break
                if not engine.has_room():
                    break
            self._router.finish()

    def _shrink_if_quiet(self, changed_records: int) -> None:
        self._changed_records += changed_records
        if (now := self.engine.now()) >= self._counted_since + _QUIET_MS:
            if self._changed_records < _QUIET_RECORDS:
                self.engine.shrink()
            self._changed_records, self._counted_since = 0, now

    def _may_linger(self, effects: Effects) -> bool:
        is_small = 0 < len(effects.facts) <= _MOST_LINGERING_FACTS
        is_awaited = self.must_commit or self._router.forwards
        return is_small and not is_awaited and effects.only_tell_of_runs(MOST_LINGERING_PARTS)

    def _needs_commit(self, effects: Effects) -> bool:
        return bool(
            self.must_commit
            or effects.facts
            or effects.forwards
            or effects.links
            or effects.deadlines
            or self._router.forwards
            # A fenced owner knows nothing of its successor's tokens, and must not stop their jobs.
            or any(notice.stop for _, notice in effects.notices)
            or self.engine.now() >= self.checkpoint.at + CHECKPOINT_EVERY_MS
        )

    def _next_checkpoint(self, effects: Effects) -> Checkpoint:
        step = self.checkpoint.step + 1
        return Checkpoint(
            step,
            self.engine.now(),
            step if effects.facts else self.checkpoint.last_history_step,
            [(topic, partition, offset) for (topic, partition), offset in self.inbox.offsets().items()],
            self.checkpoint.topic_ids,
            self.inbox.taken_early(),
        )
