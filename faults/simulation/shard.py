"""One opening of a shard. It drives the production step as `processor.shard` does, with no thread."""

from collections.abc import Iterator

from faults.simulation.cluster import SHARDS, Cluster
from faults.simulation.disks import FallibleDisk, SimulatedRestorer
from faults.simulation.log import CODEC, TOPICS, Cursor
from faults.simulation.transactions import Interrupted, SimulatedTransactions
from faults.simulation.world import Alarm, Process
from pipeline.processor.checkpoint import read_checkpoint
from pipeline.processor.clock import BrokerClock
from pipeline.processor.inbox import Feed, Inbox, Incoming
from pipeline.processor.step import CHECKPOINT_EVERY_MS, Stepper
from pipeline.wire.topics import home_shard
from pipeline_state.engine import Engine
from pipeline_state.records.commands import Tick

_LEAST_TICK_GAP_MS = 250
_LONGEST_SLEEP_MS = 1000


class SimulatedShard:
    def __init__(
        self, cluster: Cluster, process: Process, disks: dict[int, FallibleDisk], number: int
    ) -> None:
        self._cluster, self._process, self._disks, self._number = cluster, process, disks, number
        self._world = cluster.world
        self.stepper: Stepper | None = None
        self.has_ended = False
        self._cursors: list[tuple[Cursor, Feed]] = []
        self._ticked_at = 0
        self._is_acting = False
        self._alarm = Alarm(process, self._act)
        self._thread = self._run()
        self._alarm.ring_in(self._world.latency_ms())

    def wake_to_commit(self) -> None:
        if self.stepper is not None:
            self.stepper.must_commit = True
            self._alarm.ring_in(0)

    def close(self) -> None:
        self.has_ended = True
        while self._cursors:
            self._cursors.pop()[0].close()

    def _act(self) -> None:
        if self.has_ended or self._is_acting:
            return
        self._is_acting = True
        try:
            self._alarm.ring_in(next(self._thread))
        except Interrupted as error:
            self._world.say(f"{self._process.name} closes shard {self._number}: {error}")
            self.close()
        self._is_acting = False

    def _run(self) -> Iterator[int]:
        """Yields how long it sleeps, unless input wakes it."""
        cluster, process, world, number = self._cluster, self._process, self._world, self._number
        if process.connected_at > world.now:
            raise Interrupted("the broker is away")
        transactions = SimulatedTransactions(process, cluster.log, cluster.witness, number)
        appended_at = cluster.log.append(self._tick()).at
        yield world.latency_ms()
        clock = BrokerClock(appended_at, process.monotonic_ms)
        restorer = SimulatedRestorer(cluster.log.partitions[TOPICS.state, number], clock.now())
        if number in cluster.log.open_transactions:  # a real restore stalls at it, short of its end
            raise Interrupted("a later owner's transaction holds back the restore")
        disk, start = restorer.trusted(self._disks.get(number))
        self._disks[number], disk.before_write = disk, lambda: None
        for _ in restorer.catch_up(disk, start, batches=3):
            transactions.pass_point("in restore")
            yield world.latency_ms()
        disk.before_write = lambda: transactions.pass_point("before flush")

        checkpoint = read_checkpoint(disk)
        offsets = {(topic, partition): offset for topic, partition, offset in checkpoint.offsets}
        inbox = Inbox(TOPICS, number, offsets)
        for feed in inbox.feeds:
            partition = cluster.log.partitions[feed.topic, feed.partition]
            self._cursors.append((Cursor(partition, feed.next_offset, process, self._alarm), feed))
        engine = Engine(disk, cluster.namespace, max(clock.now(), checkpoint.at), number, self._is_home)
        stepper = Stepper(engine, inbox, transactions, checkpoint, codec=CODEC, topics=TOPICS, shards=SHARDS)
        self.stepper, stepper.step_bytes = stepper, cluster.step_bytes
        world.say(f"{process.name} opens shard {number}, restored from offset {start}")
        while True:
            self._fetch()
            began = world.now
            stepper.step(clock.now(), cluster.namespace.policies, cluster.deliverable)
            clock.observe(stepper.latest_append_at)
            wake_at = min(stepper.next_step_at(), self._tick_if_due(engine, clock))
            was_frozen = world.now > began  # and so slept through its alarms
            yield 1 if was_frozen else max(1, min(wake_at - clock.now(), _LONGEST_SLEEP_MS))

    def _is_home(self, queue: str) -> bool:
        return home_shard(queue, SHARDS) == self._number

    def _fetch(self) -> None:
        for cursor, feed in self._cursors:
            for entry in cursor.fetch():
                feed.add(
                    Incoming(feed.topic, feed.partition, entry.offset, entry.at, entry.value, entry.headers)
                )

    def _tick_if_due(self, engine: Engine, clock: BrokerClock) -> int:
        routine = self._ticked_at + CHECKPOINT_EVERY_MS
        due_at = max(
            min(engine.leases.tick_due_at() or routine, routine), self._ticked_at + _LEAST_TICK_GAP_MS
        )
        if clock.now() < due_at:
            return due_at
        self._ticked_at, sent_at = clock.now(), self._process.monotonic_ms()
        self._cluster.log.produce(self._process, self._tick(), lambda at: clock.limit(at, sent_at))
        return self._ticked_at + _LEAST_TICK_GAP_MS

    def _tick(self) -> tuple[str, bytes, None, int, None]:
        value = CODEC.encode(Tick(str(self._number)), TOPICS.outcomes)
        return TOPICS.outcomes, value, None, self._number, None
