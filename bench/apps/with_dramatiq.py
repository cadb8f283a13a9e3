import os
from typing import Any

import dramatiq
from dramatiq.brokers.redis import RedisBroker

from bench.tally import argument, shared_tally

broker = RedisBroker(url=os.environ["BENCH_REDIS"])
dramatiq.set_broker(broker)
mark = shared_tally().mark


@dramatiq.actor(actor_name="noop")
def noop(job: dict[str, Any]) -> None:
    mark(job["number"])


def send(numbers: range, shape: str) -> None:
    for number in numbers:
        noop.send(argument(number))
