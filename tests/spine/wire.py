"""A namespace's topics, as a plain Kafka client sees them."""

import json
from contextlib import closing

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Producer, TopicPartition

from pipeline.wire.codec import Codec
from pipeline.wire.topics import Topics, home_shard
from pipeline_state.records.facts import Fact
from tests.support import wait_until

PATIENCE_SECONDS = 60


class Wire:
    def __init__(self, settings):
        self.settings = settings
        self.topics = Topics(settings.namespace)
        self.address = {"bootstrap.servers": settings.bootstrap_servers, "log_level": 0}

    def home(self, queue):
        return home_shard(queue, self.settings.shards)

    def away(self, queue):
        return (self.home(queue) + 1) % self.settings.shards

    def send(self, partition, *values, topic=None, headers=None):
        """A dict goes as JSON. Returns the offsets."""
        producer = Producer(self.address | {"enable.idempotence": True, "message.max.bytes": 2**25})
        topic, sent = topic or self.topics.enqueue, []
        producer.list_topics(topic, timeout=PATIENCE_SECONDS)
        for value in values:
            data = json.dumps(value).encode() if isinstance(value, dict) else value
            producer.produce(
                topic, data, None, partition, headers=headers, on_delivery=lambda *report: sent.append(report)
            )
        producer.flush(PATIENCE_SECONDS)
        assert [error for error, _ in sent] == [None] * len(values)
        return [message.offset() for _, message in sent]

    def messages(self, topic):
        """Everything committed, in each partition's order."""
        reading = {"enable.partition.eof": True, "enable.auto.commit": False, "fetch.wait.max.ms": 5}
        found = []
        with closing(Consumer(self.address | reading | {"group.id": "unused"})) as consumer:
            unread = set(consumer.list_topics(topic, timeout=PATIENCE_SECONDS).topics[topic].partitions)
            consumer.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in unread])
            while unread:
                message = consumer.poll(PATIENCE_SECONDS)
                assert message is not None, f"{topic} did not answer"
                if message.error() is None:
                    found.append(message)
                else:
                    assert message.error().code() == KafkaError._PARTITION_EOF, message.error()
                    unread.discard(message.partition())
        return found

    def records(self, topic, record_type, where=lambda _: True, *, at_least=0):
        """A commit returns before readers can see it, so say how many to wait for."""
        codec, found = Codec(), []

        def are_enough():
            decoded = (codec.decode(message.value(), (record_type,)) for message in self.messages(topic))
            found[:] = filter(where, decoded)
            return len(found) >= at_least

        wait_until(are_enough, f"{topic} has {at_least} such records", timeout_seconds=PATIENCE_SECONDS)
        return found

    def facts(self, where, *, at_least=0):
        return self.records(self.topics.history, Fact, where, at_least=at_least)

    def story(self, handle, *, ending):
        """A job's facts, once `ending` is among them. `started` is left out: a quick run has none."""

        def told():
            facts = self.facts(lambda fact: (fact.queue, fact.job_id) == (handle.queue, handle.id))
            return facts if ending in names(facts) else None

        facts = wait_until(told, f"history says {ending!r}", timeout_seconds=PATIENCE_SECONDS)
        return [fact for fact in facts if fact.fact != "started"]


def names(facts):
    return [fact.fact for fact in facts]
