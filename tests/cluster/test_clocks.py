import json
import time

import pytest
from confluent_kafka import Producer

from tests.cluster.support import results

MINUTE_MS = 60_000


@pytest.mark.parametrize("skew_ms", [-5 * MINUTE_MS, 5 * MINUTE_MS])
def test_a_client_with_a_wrong_clock_moves_no_timer(kafka, app, start_worker, wire, skew_ms):
    @app.job("work")
    def work() -> float:
        return time.time()

    start_worker()
    bystander, sent_at = work.using(delay="2m").enqueue(), time.time()
    producer = Producer({"bootstrap.servers": kafka})
    record = json.dumps({"type": "work", "id": "skewed", "delay_ms": 2000})
    producer.produce(
        wire.topics.enqueue, record, partition=wire.home("default"), timestamp=int(sent_at * 1000) + skew_ms
    )
    assert producer.flush(30) == 0

    [started_at] = results([app.handle("default", "skewed")])
    assert started_at >= sent_at + 1.999
    assert bystander.status().state == "scheduled"
