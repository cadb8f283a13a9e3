"""Our app, with one more shape: a number, which is how many customers the jobs are spread over."""

from bench.apps import ours
from bench.apps.ours import app, noop, settle
from bench.tally import argument
from pipeline import Budget

__all__ = ["app", "send", "settle"]


def send(numbers: range, shape: str) -> None:
    if not shape.isdigit():
        ours.send(numbers, shape)
        return
    limited = noop.using(budgets=[Budget("customers", per=lambda job: job["job"]["number"] % int(shape))])
    app.enqueue_many(limited.prepare(argument(number)) for number in numbers)
