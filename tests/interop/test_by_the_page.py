"""Workers that follow docs/protocol.md in plain JSON, with none of our worker's code."""

import json
from itertools import count

import pytest
from confluent_kafka import Producer

from pipeline import JobCancelled
from pipeline.wire.topics import home_shard
from tests.interop.installation import PATIENCE_SECONDS, SHARDS
from tests.support import wait_until
from tests.support.topics import topic_names


@pytest.fixture
def send(plain, kafka):
    producer = Producer({"bootstrap.servers": kafka})

    def report(partition, **fields):
        producer.produce(plain.topics.outcomes, json.dumps(fields).encode(), partition=partition)
        assert producer.flush(PATIENCE_SECONDS) == 0

    return report


def test_an_addressed_worker_regains_a_dropped_offer_and_is_told_of_a_cancel(plain, kafka, send):
    numbers, ready = count(1), plain.topics.ready("by-hand", "normal")
    position = {"worker": "w-1", "queue": "by-hand"}

    def report(**news):
        send(home_shard("by-hand", SHARDS), number=(number := next(numbers)), **position, **news)
        return number

    def offer(index):
        def offers():
            report(free_slots=1)
            return plain.records(ready)[index:]

        return wait_until(offers, "an offer comes")[0]

    report()
    wait_until(lambda: ready in topic_names(kafka), "the first report has made the queue")
    position |= {"partitions": {"normal": [0]}, "notices_partition": 0}
    handle = plain.app.enqueue("note", {"n": 1}, queue="by-hand")
    dropped = offer(0)
    position["floor"] = report()
    [job] = offer(1)["jobs"]
    assert (dropped["worker"], job["job_id"], job["attempts"]) == ("w-1", handle.id, 0)
    assert job["token"] > dropped["jobs"][0]["token"]

    token = job["token"]
    position["noticed_lease_ms"] = dropped["lease_ms"]
    report(held=[{"first": token, "last": token}], running=[{"token": token, "started_at": 1}])
    wait_until(lambda: handle.status().state == "running", "the start is recorded")
    assert handle.cancel()
    notices = plain.topics.notices
    wait_until(lambda: any(each["stop"] == [token] for each in plain.records(notices)), "a notice comes")
    report(outcomes=[{"token": token, "outcome": "cancelled"}], leaving=True)
    with pytest.raises(JobCancelled):
        handle.result(PATIENCE_SECONDS)
    assert plain.story(handle.id) == ["enqueued", "started", "cancel_requested", "cancelled"]


def test_an_open_queue_takes_reports_on_any_partition(plain, kafka, send, tmp_path):
    (tmp_path / "pipeline.toml").write_text('[[queues]]\nname = "strays"\ndelivery = "open"\npartitions = 1')
    plain.app.admin.apply(tmp_path / "pipeline.toml")
    handle, ready = plain.app.enqueue("note", queue="strays"), plain.topics.ready("strays", "normal")
    [offer] = wait_until(lambda: ready in topic_names(kafka) and plain.records(ready), "an offer comes")
    token, elsewhere = offer["jobs"][0]["token"], 1 - home_shard("strays", SHARDS)

    send(elsewhere, worker="w", queue="strays", running=[{"token": token, "started_at": "2030-01-01T00:00Z"}])
    send(
        elsewhere,
        worker="w",
        queue="strays",
        outcomes=[{"token": token, "outcome": "completed", "result": 7}],
    )
    assert handle.result(PATIENCE_SECONDS) == 7
    assert plain.story(handle.id) == ["enqueued", "started", "completed"]
