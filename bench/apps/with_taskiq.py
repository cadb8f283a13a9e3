import asyncio
import os
from typing import Any

from taskiq.serializers import ORJSONSerializer
from taskiq_redis import RedisStreamBroker

from bench.tally import argument, shared_tally

GATHERED = 50  # it has no bulk call

# Streams are its at-least-once broker. Reading from 0 takes in a backlog that is older than the group.
broker = RedisStreamBroker(os.environ["BENCH_REDIS"], xread_count=100, consumer_id="0")
broker.with_serializer(ORJSONSerializer())
mark = shared_tally().mark
start = broker.startup


@broker.task("noop")
async def noop(job: dict[str, Any]) -> None:
    mark(job["number"])


async def send(numbers: range, shape: str) -> None:
    for first in range(0, len(numbers), GATHERED):
        await asyncio.gather(*(noop.kiq(argument(number)) for number in numbers[first : first + GATHERED]))
