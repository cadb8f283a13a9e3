import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.wire.topics import Topics, home_shard, topic_slug

TOPICS = Topics("jobs")


def test_names_are_as_documented():
    for name in [
        "config",
        "enqueue",
        "forwarded",
        "outcomes",
        "control",
        "state",
        "history",
        "rejected",
        "replies",
        "notices",
        "answers",
    ]:
        assert getattr(TOPICS, name) == f"jobs.{name}"
    assert TOPICS.unused_blobs == "jobs.unused-blobs"
    assert TOPICS.delays == {1000: "jobs.delay.1s", 30_000: "jobs.delay.30s", 900_000: "jobs.delay.15m"}
    assert TOPICS.ready("emails", "high") == "jobs.ready.emails.high"
    assert TOPICS.dead("billing.eu") == "jobs.dead.billing-eu_600abb48149c0987"
    assert TOPICS.worker_group("emails") == "jobs.workers.emails"
    assert TOPICS.processor_group == "jobs.processors"
    assert TOPICS.group("notify") == "jobs.notify"
    assert TOPICS.transactional_id(3) == "jobs.shard.3"


# The hashes are from `printf %s NAME | sha256sum`.
@pytest.mark.parametrize(
    ("queue", "slug"),
    [
        ("emails-2", "emails-2"),
        ("a" * 128, "a" * 128),
        ("a" * 129, "a" * 64 + "_c12cb024a2e5551c"),
        ("billing.eu", "billing-eu_600abb48149c0987"),
        ("billing_eu", "billing-eu_f48cbb71a1d01366"),
        ("Emails", "emails_373197624e9dd578"),
        ("größe", "gr-e_d353a2671b67afff"),
        ("日本", "_cf2abf0c5be326cb"),
        ("", "_e3b0c44298fc1c14"),
    ],
)
def test_slugs_never_change(queue, slug):
    assert topic_slug(queue) == slug


@given(st.text() | st.text("aA-._\n", max_size=4), st.sampled_from([1, 300]))
def test_any_queue_has_a_legal_topic_that_no_queue_named_after_it_shares(text, repeats):
    queue = text * repeats
    assert re.fullmatch(r"[a-z0-9._-]{1,249}", Topics("n" * 64).ready(queue, "normal"))
    slug = topic_slug(queue)
    for other in {slug, slug.replace("_", "-"), slug.replace("_", "."), queue + "\n"} - {queue}:
        # Kafka takes `.` and `_` for the same.
        assert TOPICS.dead(other).replace(".", "_") != TOPICS.dead(queue).replace(".", "_")


# From `Utils.toPositive(Utils.murmur2(name)) % shards` in Java's kafka-clients 4.4.0.
@pytest.mark.parametrize(
    ("queue", "of_8", "of_1000"),
    [
        ("default", 3, 819),
        ("emails", 1, 553),
        ("billing.eu", 2, 946),
        ("größe", 4, 84),
        ("", 1, 681),
        ("a\0b", 1, 281),
        ("abc", 3, 107),
        pytest.param("q" * 600, 7, 631, id="long"),
    ],
)
def test_a_queue_lives_where_java_would_send_it(queue, of_8, of_1000):
    assert (home_shard(queue, 8), home_shard(queue, 1000), home_shard(queue, 1)) == (of_8, of_1000, 0)


@pytest.mark.parametrize("topic", ["jobs.replies", "jobs.replies.billing", "jobs.replies-" + "x" * 236])
def test_replies_may_go_to_reply_topics(topic):
    assert TOPICS.may_reply_to(topic)


@pytest.mark.parametrize(
    "topic",
    ["", "jobs.state", "other.replies", "jobs.replies\n", "jobs.replies/é", "jobs.replies-" + "x" * 237],
)
def test_replies_may_go_nowhere_else(topic):
    assert not TOPICS.may_reply_to(topic)
