"""A plain Kafka producer, as another team would write it."""

from confluent_kafka import Producer

from pipeline.wire.topics import Topics


def produce(settings, records, *, partition=-1, key=None, topic="enqueue", config=None):
    """A record is a value, or a value and its headers."""
    producer = Producer(
        {"bootstrap.servers": settings.bootstrap_servers, "enable.idempotence": True, **(config or {})}
    )
    name, errors = getattr(Topics(settings.namespace), topic), []
    for each in records:
        value, headers = each if isinstance(each, tuple) else (each, None)
        producer.produce(
            name,
            value,
            key(value) if callable(key) else key,
            partition,
            headers=headers,
            on_delivery=lambda error, _record: errors.append(error),
        )
    producer.flush(30)
    assert errors == [None] * len(records)
