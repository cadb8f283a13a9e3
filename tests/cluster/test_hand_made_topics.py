import pytest

from pipeline import SetupError
from pipeline.kafka.setup import create_namespace
from pipeline.kafka.topic_admin import TopicAdmin
from tests.cluster.support import alter, eventually
from tests.support.running import running_processor


def misconfigure(settings, topic, name, value):
    create_namespace(settings)
    alter(settings, topic, **{name: value})
    eventually(
        lambda: TopicAdmin(settings).configs([topic])[topic][name] == value, "the broker has the setting"
    )


def test_a_state_topic_that_is_not_compacted_stops_the_processor(settings, wire):
    misconfigure(settings, wire.topics.state, "cleanup.policy", "delete")
    with (
        pytest.raises(SetupError, match=r"\.state: .* Set cleanup.policy=compact"),
        running_processor(settings),
    ):
        pass


def test_input_that_can_expire_is_named_with_its_cure(settings, wire, caplog):
    misconfigure(settings, wire.topics.enqueue, "retention.ms", "604800000")
    with running_processor(settings):
        assert "records can expire unread during an outage. Set retention.ms=-1." in caplog.text
