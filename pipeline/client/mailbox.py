"""Reads one partition of a topic of answers, and hands each to whoever asked."""

import random
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from confluent_kafka import Consumer, KafkaException, TopicPartition

from pipeline.base.threads import Thread, keep_running
from pipeline.errors import SetupError, Unavailable
from pipeline.kafka.clients import LONG_FETCH_WAIT_MS, new_consumer
from pipeline.kafka.compressed import poll_past_bad_batches
from pipeline.kafka.namespace import Namespace
from pipeline.kafka.reading import partition_count
from pipeline.wire.codec import Unreadable
from pipeline_state.records.base import Record
from pipeline_state.records.commands import ReplyTo

T = TypeVar("T", bound=Record)

_POLL_SECONDS = 0.1


@dataclass
class Pending(Generic[T]):
    future: Future[T]
    send: Callable[[ReplyTo], None]
    is_settled_by: Callable[[T], bool] = lambda _: True
    repeat_seconds: float = float("inf")
    send_at: float = 0
    sending: threading.Lock = field(default_factory=threading.Lock)


class Mailbox(Generic[T]):
    def __init__(self, namespace: Namespace, topic: str, record_type: type[T]) -> None:
        self._namespace, self._topic, self._record_type = namespace, topic, record_type
        self._pending: dict[bytes, Pending[T]] = {}
        self._partition: int | None = None  # set once no answer can be missed
        self._thread: Thread | None = None
        self._starting = threading.Lock()
        self._is_closing = False

    def post(self, request_id: str, pending: Pending[T]) -> None:
        key = request_id.encode()
        # It waits for no lock, which the code that a signal handler interrupts might hold.
        self._pending[key] = pending
        self._send_if_due(pending)
        if self._starting.acquire(blocking=False):  # only the first caller ever does
            self._thread = keep_running("mailbox", self._serve, lambda: self._is_closing)
        pending.future.add_done_callback(lambda _: self._pending.pop(key, None))

    def close(self) -> None:
        self._is_closing = True
        if self._thread is not None and self._thread is not threading.current_thread():
            self._thread.join()
        self._fail_all(Unavailable("The app was closed while a question was waiting for its answer."))

    def _serve(self) -> None:
        self._partition = None  # after a failure, the new consumer has no partition yet
        settings, properties = self._namespace.settings, {"auto.offset.reset": "earliest"}
        with closing(new_consumer(settings, properties, fetch_wait_ms=LONG_FETCH_WAIT_MS)) as consumer:
            while self._partition is None and not self._is_closing:
                self._open(consumer)
            sweep_at = 0.0
            while not self._is_closing:
                if time.monotonic() >= sweep_at:
                    sweep_at = time.monotonic() + 5 * _POLL_SECONDS
                    for pending in list(self._pending.values()):
                        self._send_if_due(pending)
                for message in poll_past_bad_batches(consumer, self._namespace.settings, _POLL_SECONDS):
                    if message.error() is None and (waiting := self._pending.get(message.key() or b"")):
                        self._deliver(waiting, message.value())

    def _open(self, consumer: Consumer) -> None:
        try:
            self._namespace.wait(1)
            partition = random.randrange(max(1, partition_count(consumer, self._topic, 1)))
            _, end = consumer.get_watermark_offsets(TopicPartition(self._topic, partition), timeout=1)
        except SetupError as error:
            self._fail_all(error)
            time.sleep(_POLL_SECONDS)
        except (Unavailable, KafkaException):
            time.sleep(_POLL_SECONDS)  # each asker has a timeout of its own
        else:
            consumer.assign([TopicPartition(self._topic, partition, end)])
            self._partition = partition

    def _send_if_due(self, pending: Pending[T]) -> None:
        if (partition := self._partition) is None or not pending.sending.acquire(blocking=False):
            return
        try:
            if time.monotonic() >= pending.send_at:
                pending.send_at = time.monotonic() + pending.repeat_seconds
                pending.send(ReplyTo(self._topic, partition))
        except Exception as error:
            with suppress(InvalidStateError):
                pending.future.set_exception(error)
        finally:
            pending.sending.release()

    def _deliver(self, pending: Pending[T], value: bytes | None) -> None:
        with suppress(InvalidStateError):
            try:
                answer = self._namespace.codec.decode(value, (self._record_type,))
            except Unreadable as error:
                pending.future.set_exception(Unavailable(f"The processor's answer cannot be read: {error}"))
                return
            if pending.is_settled_by(answer):
                pending.future.set_result(answer)

    def _fail_all(self, error: Exception) -> None:
        for pending in list(self._pending.values()):
            with suppress(InvalidStateError):
                pending.future.set_exception(error)
