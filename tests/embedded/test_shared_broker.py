import pytest
from confluent_kafka import Producer

from tests.support import wait_until
from tests.support.shared_broker import require_loopback
from tests.support.topics import read_values, temporary_topic, topic_names, write_values


def test_only_committed_transactions_are_read(kafka):
    with temporary_topic(kafka) as topic:
        producer = Producer({"bootstrap.servers": kafka, "transactional.id": topic})
        producer.init_transactions(30)
        for value, finish in [(b"no", producer.abort_transaction), (b"yes", producer.commit_transaction)]:
            producer.begin_transaction()
            producer.produce(topic, value)
            assert producer.flush(30) == 0
            finish(30)

        assert wait_until(lambda: read_values(kafka, topic), "the commit is visible") == [b"yes"]


def test_a_deleted_topic_is_gone(kafka):
    with temporary_topic(kafka) as topic:
        wait_until(lambda: topic in topic_names(kafka), "the topic is listed")

    wait_until(lambda: topic not in topic_names(kafka), "the topic is no longer listed")


@pytest.mark.parametrize("codec", ["gzip", "lz4", "snappy", "zstd"])
def test_every_compression_codec_works(kafka, codec):
    with temporary_topic(kafka) as topic:
        write_values(kafka, topic, [b"x" * 10_000], config={"compression.type": codec})

        assert read_values(kafka, topic) == [b"x" * 10_000]


def test_compaction_comes_soon_enough_to_watch(kafka):
    config = {"cleanup.policy": "compact", "segment.ms": "100", "min.cleanable.dirty.ratio": "0"}
    with temporary_topic(kafka, config) as topic:
        write_values(kafka, topic, [b"old", b"new"], key=b"job")

        def is_compacted():
            # Only a later record closes a segment, and only closed segments are compacted.
            write_values(kafka, topic, [b"filler"], key=b"other")
            return read_values(kafka, topic)[0] == b"new"

        wait_until(is_compacted, "the old value is compacted away", timeout_seconds=12)


@pytest.mark.parametrize("address", ["kafka.invalid:9092", "127.0.0.1", "kafka.invalid:1,127.0.0.1:9092"])
def test_tests_refuse_a_broker_that_is_not_on_loopback(address):
    with pytest.raises(pytest.UsageError, match="TEST_KAFKA must be one loopback address"):
        require_loopback(address)
