"""Describing a topic on a real broker leaves nothing behind."""

import gc
import sys

from confluent_kafka import KafkaError, Uuid
from confluent_kafka.admin import AdminClient, TopicDescription

from pipeline.kafka.descriptions import _release_lost_reference, describe_topics
from tests.support.topics import temporary_topic, write_values


def test_a_topics_id_lives_as_long_as_its_description_and_no_longer(kafka):
    client = AdminClient({"bootstrap.servers": kafka})
    with temporary_topic(kafka) as topic:
        write_values(kafka, topic, [b"any"])  # a busy broker learns of a topic some time after it is made
        kept = describe_topics(client, [topic])[topic].result()
        for _ in range(20):
            describe_topics(client, [topic])
        # The client's thread holds each answer until it takes up the next.
        [missing] = describe_topics(client, [f"{topic}.missing"]).values()

    gc.collect()
    alive = [each for each in gc.get_objects() if type(each) is Uuid and str(each) == str(kept.topic_id)]
    assert len(alive) == 1
    assert alive[0] is kept.topic_id
    assert missing.exception().args[0].code() == KafkaError.UNKNOWN_TOPIC_OR_PART


def test_an_id_with_no_lost_reference_is_left_alone():
    description = TopicDescription("topic", Uuid(1, 2), False, [])
    before = sys.getrefcount(description.topic_id)

    _release_lost_reference(description)

    after = sys.getrefcount(description.topic_id)
    assert after == before
