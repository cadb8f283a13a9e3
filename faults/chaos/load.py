"""The client: it enqueues through the public API, and sends again whatever it is in doubt about."""

import threading
import time
from contextlib import suppress
from random import Random
from typing import Any

import msgspec
from confluent_kafka import KafkaError, Message

from faults.chaos.app import now_ms
from faults.chaos.rig import SHARDS
from faults.checker.evidence import Evidence, Sent
from faults.workload import BAD_RECORDS, MAX_ATTEMPTS, Order
from pipeline import App, Backoff, Budget, BulkEnqueueFailed, PipelineError, PreparedJob
from pipeline.kafka.clients import new_producer
from pipeline.wire.topics import Topics

# Well inside a receipt's ten minutes, after which an id that is sent again makes a second job.
_PATIENCE_SECONDS = 180
_CANCEL_SECONDS = 1


class Load:
    def __init__(self, app: App, evidence: Evidence, random: Random) -> None:
        self._app, self._evidence, self._random = app, evidence, random
        self._producer = new_producer(app.settings, {})
        self._cancels: list[threading.Timer] = []
        self.resent = 0

    def enqueue(self, orders: list[Order]) -> None:
        """Returns once all are acknowledged."""
        sent = self._evidence.sent
        sent |= {order.id: Sent(order, now_ms()) for order in orders}
        pending, deadline = [self._prepare(order) for order in orders], time.monotonic() + _PATIENCE_SECONDS
        while pending:
            try:
                stored, pending = self._app.enqueue_many(pending), []
            except BulkEnqueueFailed as failure:
                if failure.rejected or time.monotonic() > deadline:
                    raise
                stored, pending = failure.stored, list(failure.doubtful)
                self.resent += len(pending)
            for handle in stored:
                sent[handle.id].acknowledged_at = now_ms()
                self._plan_cancel(sent[handle.id].order)

    def send_rubbish(self) -> None:
        def note(error: KafkaError | None, _message: Message) -> None:
            self._evidence.bad_records += error is None

        topics, random = Topics(self._app.settings.namespace), self._random
        topic = random.choice((topics.enqueue, topics.outcomes, topics.control))
        self._producer.produce(
            topic, random.choice(BAD_RECORDS), None, random.randrange(SHARDS), on_delivery=note
        )
        self._producer.poll(0)

    def finish(self) -> None:
        self._producer.flush(_PATIENCE_SECONDS)
        for timer in self._cancels:
            timer.join()

    def _prepare(self, order: Order) -> PreparedJob[Any]:
        durations = {"delay": order.delay_ms, "expires": order.expires_in_ms, "timeout": order.timeout_ms}
        options: dict[str, Any] = {name: f"{ms}ms" for name, ms in durations.items() if ms is not None}
        named = {"priority": order.priority, "key": order.key, "unique_key": order.unique_key}
        options |= {name: value for name, value in named.items() if value is not None}
        if order.unique_key is not None:
            options["unique_while"] = "active"
        if (use := order.budget) is not None:
            options["budgets"] = [Budget(use.name, per=use.per, cost=use.cost)]
        return self._app.prepare(
            order.type,
            {"script": msgspec.to_builtins(order.script)},
            id=order.id,
            queue=order.queue,
            max_attempts=MAX_ATTEMPTS,
            backoff=Backoff.fixed(f"{order.script.wait_ms}ms"),
            **options,
        )

    def _plan_cancel(self, order: Order) -> None:
        def cancel() -> None:
            with suppress(PipelineError, TimeoutError):  # whether it took effect is for history to say
                self._app.handle(order.queue, order.id).cancel(_CANCEL_SECONDS)

        if order.cancel_after_ms is not None:
            self._cancels.append(threading.Timer(order.cancel_after_ms / 1000, cancel))
            self._cancels[-1].start()
