"""Copies all shards so that the copies agree on what the shards have said to one another.

Each shard is read at another moment, while they go on. A later copy may then hold the answer to something
that an earlier one has not yet said, such as a child that its flow has not launched. So each record
between shards names the step that sent it, and a copy moves forward until it has every step that another
has heard. What a shard sent after its copy's step is left out, since that copy will send it again.
"""

from collections.abc import Iterator
from typing import NamedTuple

from confluent_kafka import Message
from confluent_kafka.admin import OffsetSpec

from pipeline.audit.log import HistoryLog, ReadProgress
from pipeline.audit.scratch import Scratch
from pipeline.audit.snapshot import Snapshot
from pipeline.audit.verification import PATIENCE_SECONDS
from pipeline.kafka.descriptions import describe_topics
from pipeline.kafka.reading import Partition, headers_of, partition_count
from pipeline.processor.checkpoint import EarlyRecord
from pipeline.processor.outgoing import sender_of

_PREFIX_BYTES = 4


class ShardRecords(NamedTuple):
    """One shard's part of a map that all share, so that memory does not grow with their number."""

    scratch: Scratch
    shard: int

    def get(self, key: bytes) -> bytes | None:
        return self.scratch.get(self.shard.to_bytes(_PREFIX_BYTES) + key)

    def put(self, key: bytes, value: bytes | None) -> None:
        self.scratch.put(self.shard.to_bytes(_PREFIX_BYTES) + key, value)


class Cut:
    def __init__(self, log: HistoryLog, scratch: Scratch, inputs: list[str], progress: ReadProgress) -> None:
        """`inputs` are the topics whose unread records are wanted."""
        self._log, self._scratch, self._progress = log, scratch, progress
        namespace = log.namespace
        self._shards = range(namespace.shards)
        self._between_shards = [topic for topic in inputs if topic != namespace.topics.enqueue]
        described = describe_topics(namespace.admin, inputs)
        self._input_ids = {name: str(topic.result().topic_id) for name, topic in described.items()}
        self.records = [ShardRecords(scratch, shard) for shard in self._shards]
        self._snapshots = [Snapshot(log, each.shard, each, prefixes=(b"",)) for each in self.records]

    def take(self) -> None:
        log = self._log
        # The steps that sent anything before these offsets have committed, so each copy will have them.
        checked = {topic: log.committed_ends(topic, self._shards) for topic in self._between_shards}
        log.committed_ends(log.namespace.topics.state, self._shards, PATIENCE_SECONDS)
        for snapshot in self._snapshots:
            snapshot.take(self._progress)
        while heard := self._steps_heard(checked):
            for shard, step in heard.items():
                self._snapshots[shard].advance_to(step, PATIENCE_SECONDS)

    def items(self) -> Iterator[tuple[ShardRecords, bytes, bytes]]:
        """Every stored record, by shard and then by key."""
        for key, value in self._scratch.items():
            yield self.records[int.from_bytes(key[:_PREFIX_BYTES])], key[_PREFIX_BYTES:], value

    def unread(self, topic: str) -> Iterator[Message]:
        """The records of an input topic that no copy has read, and that none will send again."""
        partitions = range(partition_count(self._log.namespace.admin, topic))
        firsts = self._log.offsets(topic, partitions, OffsetSpec.earliest())
        ends, read = self._log.committed_ends(topic, partitions, PATIENCE_SECONDS), self._next_offsets()
        ranges = {
            each: range(max(firsts[each], read.get((topic, each), 0)), ends[each]) for each in partitions
        }
        self._progress.begin(f"Reading {topic}", sum(map(len, ranges.values())))
        early = self._taken_early() if topic == self._log.namespace.topics.enqueue else set()
        for message in self._log.messages(ranges, topic, self._progress):
            is_read = (message.partition(), message.offset(), message.timestamp()[1]) in early
            if not is_read and self._later_sender(message) is None:
                yield message

    def _taken_early(self) -> set[EarlyRecord]:
        return {each for snapshot in self._snapshots for each in snapshot.checkpoint.taken_early}

    def _steps_heard(self, checked: dict[str, dict[int, int]]) -> dict[int, int]:
        """By shard, the last step that a copy has heard and its own lacks. Moves `checked` past those."""
        heard: dict[int, int] = {}
        read = self._next_offsets()
        for topic, starts in checked.items():
            ranges = {each: range(at, max(at, read.get((topic, each), 0))) for each, at in starts.items()}
            for shard, step in filter(None, map(self._later_sender, self._log.messages(ranges, topic))):
                heard[shard] = max(step, heard.get(shard, 0))
            checked[topic] = {each: span.stop for each, span in ranges.items()}
        return heard

    def _later_sender(self, message: Message) -> tuple[int, int] | None:
        """The shard and the step that sent a record, if that step is later than the shard's copy."""
        sender = sender_of(headers_of(message)) if message.topic() in self._between_shards else None
        if sender is None or sender[0] not in self._shards:
            return None
        return sender if sender[1] > self._snapshots[sender[0]].checkpoint.step else None

    def _next_offsets(self) -> dict[Partition, int]:
        """Where the copies would read on. Their offsets mean nothing in a copied or recreated topic."""
        ids = self._input_ids
        return {
            (topic, partition): offset
            for checkpoint in (snapshot.checkpoint for snapshot in self._snapshots)
            for topic, partition, offset in checkpoint.offsets
            if topic in ids and checkpoint.topic_ids.get(topic) in (None, ids[topic])
        }
