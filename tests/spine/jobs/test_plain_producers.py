"""The JSON form, from a client that knows nothing of pipeline."""

import json
from itertools import count

import pytest

from pipeline import PayloadTooLarge, current_job
from pipeline_state.records.messages import RejectedRecord, Reply
from tests.spine.wire import PATIENCE_SECONDS
from tests.support import wait_until


@pytest.fixture
def distant_queue(queue, wire):
    return next(name for number in count() if wire.home(name := f"{queue}-{number}") != wire.home(queue))


@pytest.fixture
def ran(app):
    runs = []

    @app.job("greet")
    def greet(name: str) -> None:
        runs.append((name, current_job().queue, current_job().id))

    return runs


def greeting(name, queue, **fields):
    return {"type": "greet", "queue": queue, "payload": {"name": name}, **fields}


def test_json_on_any_partition_runs_and_one_id_on_two_partitions_is_one_job(queue, wire, ran, start_worker):
    start_worker(queues=[queue])
    wire.send(wire.home(queue), greeting("home", queue), greeting("twice", queue, id="same"))
    wire.send(wire.away(queue), greeting("twice", queue, id="same"), greeting("stray", queue))

    wait_until(lambda: len(ran) >= 3, "all have run", timeout_seconds=PATIENCE_SECONDS)
    wire.facts(lambda fact: (fact.queue, fact.fact) == (queue, "duplicate"), at_least=1)
    assert sorted(name for name, _, _ in ran) == ["home", "stray", "twice"]
    forwarded = [each for each in wire.messages(wire.topics.forwarded) if queue.encode() in each.value()]
    assert [(each.partition(), json.loads(each.value())["payload"]["name"]) for each in forwarded] == [
        (wire.home(queue), "twice"),
        (wire.home(queue), "stray"),
    ]


def test_a_bulk_that_spans_shards_gives_each_job_once_under_an_id_of_its_own(
    queue, distant_queue, wire, ran, start_worker
):
    start_worker(queues=[queue, distant_queue])
    wanted = [(str(number), (queue, distant_queue)[number % 2]) for number in range(6)]
    wire.send(0, {"jobs": [greeting(*job) for job in wanted]})

    wait_until(lambda: len(ran) >= 6, "all have run", timeout_seconds=PATIENCE_SECONDS)
    assert sorted(run[:2] for run in ran) == wanted
    assert len({job_id for _, _, job_id in ran}) == 6


def test_reply_to_gets_the_answer_for_an_accepted_a_duplicate_and_a_refused_job(app, queue, wire):
    reply_to = {"topic": wire.topics.replies, "partition": 1}
    accepted = greeting("a", queue, id=f"{queue}-a", reply_to=reply_to)
    too_large = greeting("x" * 2**20, queue, id=f"{queue}-b", reply_to=reply_to)
    wire.send(wire.away(queue), accepted, accepted, too_large)

    replies = wire.records(wire.topics.replies, Reply, lambda reply: queue in reply.request_id, at_least=3)
    assert [(reply.job_id, reply.duplicate) for reply in replies[:2]] == [
        (accepted["id"], False),
        (accepted["id"], True),
    ]
    assert replies[2].rejection.reason == "PayloadTooLarge"
    with pytest.raises(PayloadTooLarge):
        app.handle(queue, too_large["id"]).result(PATIENCE_SECONDS)


def test_a_misspelt_option_and_a_reply_to_outside_replies_are_rejected_by_name(queue, wire):
    misdirected = greeting("b", queue, reply_to={"topic": wire.topics.state})
    wire.send(wire.home(queue), greeting("a", queue, priorty=1), misdirected)

    first, second = wire.records(
        wire.topics.rejected, RejectedRecord, lambda record: record.queue == queue, at_least=2
    )
    assert "priorty" in first.rejection.message
    assert "reply_to" in second.rejection.message
