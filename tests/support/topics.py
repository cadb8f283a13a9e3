"""Plain Kafka clients, for tests that write or read topics without the code under test."""

import uuid
from contextlib import closing, contextmanager

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

TIMEOUT_SECONDS = 30


def create_topic(address, name, *, replicas=1, config=None):
    admin = AdminClient({"bootstrap.servers": address})
    topic = NewTopic(name, num_partitions=1, replication_factor=replicas, config=config or {})
    admin.create_topics([topic])[name].result(TIMEOUT_SECONDS)


def topic_names(address):
    admin = AdminClient({"bootstrap.servers": address})
    return set(admin.list_topics(timeout=TIMEOUT_SECONDS).topics)


def delete_topics(address, names):
    """Returns when the controller has agreed. A busy broker lists and serves them for a while longer."""
    admin = AdminClient({"bootstrap.servers": address})
    if names := list(names):
        for deletion in admin.delete_topics(names).values():
            if error := deletion.exception(TIMEOUT_SECONDS):
                assert error.args[0].code() == KafkaError.UNKNOWN_TOPIC_OR_PART, error


def lose_topics(address, names):
    """Returns when the broker no longer has them."""
    delete_topics(address, names)
    # It applies changes in order. To wait for their absence would race with a processor that recreates them.
    with temporary_topic(address) as later:
        write_values(address, later, [b"after"])


@contextmanager
def temporary_topic(address, config=None):
    name = f"test-{uuid.uuid4().hex}"
    create_topic(address, name, config=config)
    try:
        yield name
    finally:
        delete_topics(address, [name])


def write_values(address, topic, values, *, key=None, config=None):
    producer = Producer({"bootstrap.servers": address, "enable.idempotence": True, **(config or {})})
    errors = []
    for value in values:
        producer.produce(topic, value, key, on_delivery=lambda error, _record: errors.append(error))
    producer.flush(TIMEOUT_SECONDS)
    assert errors == [None] * len(values)


def read_values(address, topic, partition=0):
    """Every committed value that the partition holds now."""
    config = {"bootstrap.servers": address, "group.id": "unused", "enable.auto.commit": False}
    values = []
    with closing(Consumer({**config, "enable.partition.eof": True, "fetch.wait.max.ms": 10})) as consumer:
        consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING)])
        while (record := consumer.poll(TIMEOUT_SECONDS)) is not None and record.error() is None:
            values.append(record.value())
        assert record is not None, f"{topic} did not answer"
        assert record.error().code() == KafkaError._PARTITION_EOF, record.error()
    return values
