import os
from typing import Any

from celery import Celery

from bench.tally import argument, shared_tally

# The first two settings make its delivery at least once.
app = Celery(
    broker=os.environ["BENCH_REDIS"],
    task_acks_late=True,
    task_reject_on_worker_lost=True,
    task_ignore_result=True,
)
mark = shared_tally().mark


@app.task(name="noop")
def noop(job: dict[str, Any]) -> None:
    mark(job["number"])


def send(numbers: range, shape: str) -> None:
    with app.producer_or_acquire() as connection:
        for number in numbers:
            noop.apply_async([argument(number)], producer=connection)
