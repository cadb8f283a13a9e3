"""Reads the `history` topic, which has one partition for each shard."""

import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import cached_property
from typing import cast

from confluent_kafka import IsolationLevel, KafkaError, KafkaException, Message, TopicPartition
from confluent_kafka.admin import OffsetSpec
from msgspec import Struct

from pipeline.errors import SetupError, Unavailable
from pipeline.kafka.clients import REQUEST_TIMEOUT_SECONDS, error_of, new_consumer, poll_batch
from pipeline.kafka.layout import TOMBSTONE_RETENTION_MS
from pipeline.kafka.namespace import Namespace
from pipeline.kafka.reading import offsets_of, read_to_end, unavailable
from pipeline.kafka.topic_admin import topic_configs
from pipeline.wire.codec import Unreadable
from pipeline.wire.topics import home_shard
from pipeline_state.records.facts import Fact
from pipeline_state.records.lifecycle import FactName

UNREADABLE = cast(FactName, "unreadable")  # no processor writes it, and no reader knows it
# A fact's time and its record's may come from two brokers, and a shard's may step back at a failover.
CLOCK_SLACK_MS = 60_000

# A commit returns before its markers are written, and whoever was told of it expects to find its facts.
_MARKER_WAIT_SECONDS = 1.0
_LOOK_AGAIN_SECONDS = 0.01
_READ_AHEAD = {"queued.max.messages.kbytes": 4096}  # a listing has a consumer for each shard

Ranges = Mapping[int, range]  # offsets, by shard


class ReadProgress:
    """Hears how a read goes. This one ignores it, and a subclass can show it."""

    def begin(self, activity: str, most_records: int) -> None:
        """Starts a stage. Commit markers and compaction leave gaps, so fewer records may follow."""

    def advance(self, records: int) -> None:
        """Counts that many more records as read."""


SILENT = ReadProgress()


class Entry(Struct, frozen=True, array_like=True, gc=False):
    """A fact and its place. A record that cannot be decoded is an `unreadable` fact, with the reason."""

    fact: Fact
    shard: int
    offset: int


class HistoryLog:
    def __init__(self, namespace: Namespace) -> None:
        self.namespace = namespace
        self.topic = namespace.topics.history
        settings = namespace.settings
        self._settings = settings.model_copy(update={"kafka": _READ_AHEAD | settings.kafka})

    @cached_property
    def tombstones_last_ms(self) -> int:
        """The real `delete.retention.ms` of `state`, or what set-up asks for if the ACLs hide it."""
        topic = self.namespace.topics.state
        try:
            return int(topic_configs(self.namespace.admin, [topic])[topic]["delete.retention.ms"])
        except KafkaException as error:
            if error_of(error).code() != KafkaError.TOPIC_AUTHORIZATION_FAILED:
                raise unavailable(error, f"reading the settings of {topic}") from None
            return TOMBSTONE_RETENTION_MS

    def ranges(self, queues: Iterable[str] | None = None) -> dict[int, range]:
        """What the queues' shards hold now. Each range ends between two steps."""
        count = self.namespace.shards
        shards = range(count) if queues is None else sorted({home_shard(queue, count) for queue in queues})
        starts = self.offsets(self.topic, shards, OffsetSpec.earliest())
        ends = self.committed_ends(self.topic, shards)
        return {shard: range(starts[shard], ends[shard]) for shard in shards}

    def offsets_at(self, ranges: Ranges, at: int) -> dict[int, int]:
        """In each range, the first offset that the broker appended at that time or later, or its end."""
        found = self.offsets(self.topic, ranges, OffsetSpec.for_timestamp(max(at, 0)))
        return {
            shard: span.stop if found[shard] < 0 else min(max(found[shard], span.start), span.stop)
            for shard, span in ranges.items()
        }

    def offsets(self, topic: str, shards: Iterable[int], spec: OffsetSpec | None = None) -> dict[int, int]:
        with _explained(topic):
            found = offsets_of(self.namespace.admin, [(topic, shard) for shard in shards], spec)
        return {shard: offset for (_, shard), offset in found.items()}

    def committed_ends(
        self, topic: str, shards: Iterable[int], patience_seconds: float = _MARKER_WAIT_SECONDS
    ) -> dict[int, int]:
        """Where committed records end, after a short wait for open transactions: a killed one stays open."""
        written = self.offsets(topic, shards)
        deadline = time.monotonic() + patience_seconds
        while True:
            with _explained(topic):
                answers = self.namespace.admin.list_offsets(
                    {TopicPartition(topic, shard): OffsetSpec.latest() for shard in written},
                    isolation_level=IsolationLevel.READ_COMMITTED,
                    request_timeout=REQUEST_TIMEOUT_SECONDS,
                )
                ends = {asked.partition: answer.result().offset for asked, answer in answers.items()}
            if all(ends[shard] >= end for shard, end in written.items()) or time.monotonic() > deadline:
                return ends
            time.sleep(_LOOK_AGAIN_SECONDS)

    def batches(self, ranges: Ranges, topic: str | None = None) -> Iterator[list[Message]]:
        """Committed records, undecoded. Each shard's come in order."""
        starts = {shard: span.start for shard, span in ranges.items()}
        ends = {shard: span.stop for shard, span in ranges.items()}
        with _explained(topic or self.topic):
            yield from filter(None, read_to_end(self._settings, topic or self.topic, starts, ends))

    def messages(
        self, ranges: Ranges, topic: str | None = None, progress: ReadProgress = SILENT
    ) -> Iterator[Message]:
        """The records of `batches`, one by one. `progress` hears of each batch once it has been read."""
        for batch in self.batches(ranges, topic):
            yield from batch
            progress.advance(len(batch))

    def batches_to_come(self, starts: Mapping[int, int]) -> Iterator[list[Message]]:
        """Records as they are committed, for ever. It outlasts an outage of the broker."""
        properties = {"error_cb": self.namespace.troubles}
        with _explained(self.topic), closing(new_consumer(self._settings, properties)) as consumer:
            consumer.assign([TopicPartition(self.topic, shard, start) for shard, start in starts.items()])
            while True:
                batch = poll_batch(consumer, 0.2)
                for message in batch:
                    if (error := message.error()) is not None:
                        raise KafkaException(error)
                yield batch

    def fact_of(self, message: Message) -> Fact:
        try:
            return self.namespace.codec.decode(message.value(), (Fact,))
        except Unreadable as error:
            key = message.key()
            job_id = None if key is None else key.decode(errors="replace")
            return Fact(UNREADABLE, message.timestamp()[1], job_id, reason=str(error))

    def entry_of(self, message: Message) -> Entry:
        return Entry(self.fact_of(message), message.partition() or 0, message.offset() or 0)


@contextmanager
def _explained(topic: str) -> Iterator[None]:
    try:
        yield
    except KafkaException as exception:
        code = error_of(exception).code()
        if code == KafkaError.TOPIC_AUTHORIZATION_FAILED:
            raise SetupError(
                f"Kafka denies access to {topic}. Grant the ACLs that `pipeline setup --print` lists."
            ) from None
        if code == KafkaError._AUTO_OFFSET_RESET:
            raise Unavailable(f"The oldest part of {topic} was deleted as it was read. Try again.") from None
        raise unavailable(exception, f"reading {topic}") from None
