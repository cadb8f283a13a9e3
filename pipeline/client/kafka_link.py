"""A client's link to a namespace on Kafka: one producer, and readers that start at their first use."""

import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from functools import cached_property, partial
from secrets import token_hex
from typing import Any, TypeGuard

from confluent_kafka import KafkaError, KafkaException, Message
from msgspec.structs import replace

from pipeline.base.durations import now_ms
from pipeline.base.threads import keep_running, log_failure, start_thread
from pipeline.blobs import BlobStore
from pipeline.client.link import Inquiry, NotStored, Question
from pipeline.client.mailbox import Mailbox, Pending
from pipeline.errors import SetupError
from pipeline.kafka.clients import error_of, new_producer, warm_up
from pipeline.kafka.namespace import Namespace
from pipeline.settings import Settings
from pipeline.tracing import Headers, trace_headers
from pipeline.wire.topics import URGENT_HEADERS, home_shard
from pipeline_state.policies.resolved import ResolvedPolicies
from pipeline_state.records.base import Record
from pipeline_state.records.commands import Control, Enqueue, EnqueueMany, ReplyTo, Signal
from pipeline_state.records.messages import Answer, Reply
from pipeline_state.records.options import BlobReference
from pipeline_state.records.outbox import Handover, HandoverRow
from pipeline_state.records.priorities import NORMAL
from pipeline_state.records.schedules import BUSY, ScheduleRequest
from pipeline_state.rules.overtaking import has_no_place

# Sooner than a shard forgets who is waiting for a result. It also covers a failover.
_ASK_AGAIN_SECONDS = 2
_URGENT_SENDS_KEPT = 256
_SURELY_NOT_STORED = {
    KafkaError.MSG_SIZE_TOO_LARGE: "Raise the topic's max.message.bytes, or send less.",
    KafkaError.TOPIC_AUTHORIZATION_FAILED: "Grant the ACLs that `pipeline setup --print` lists.",
    KafkaError._UNKNOWN_TOPIC: "Run `pipeline setup`.",
    KafkaError._UNKNOWN_PARTITION: "Run `pipeline setup`.",
    KafkaError._QUEUE_FULL: "Enqueue more slowly.",
}


class KafkaLink:
    def __init__(self, settings: Settings) -> None:
        self.namespace = namespace = Namespace(settings)
        self._settings, self._topics = settings, namespace.topics
        self._timeout_seconds = settings.enqueue_timeout.total_seconds()
        properties = {
            "enable.idempotence": True,
            "message.timeout.ms": max(100, int(self._timeout_seconds * 1000)),
            "error_cb": namespace.troubles,
        }
        try:
            self._producer = new_producer(settings, properties)
        except BaseException:
            namespace.close()
            raise
        self._replies = Mailbox(namespace, self._topics.replies, Reply)
        self._answers = Mailbox(namespace, self._topics.answers, Answer)
        self._is_closing = False
        self._acknowledged_at = 0.0
        # Questions about these are urgent too.
        self._urgent_sends = deque[int | None](maxlen=_URGENT_SENDS_KEPT)
        self._poller = keep_running("acknowledgements", self._poll, lambda: self._is_closing)

    @property
    def is_ready(self) -> bool:
        return self.namespace.is_ready

    @property
    def shards(self) -> int:
        self.wait()
        return self.namespace.shards

    def wait(self) -> None:
        if not self.namespace.is_ready:
            self.namespace.wait(self._timeout_seconds)

    def policies(self, *, fresh: bool = False) -> ResolvedPolicies:
        self.wait()
        if fresh:
            self.namespace.refresh(self._timeout_seconds)
        return self.namespace.policies

    def put_blob(self, payload: bytes) -> BlobReference | None:
        if len(payload) <= self._settings.blob_threshold_bytes or self._blobs is None:
            return None
        return self._blobs.put(payload)

    def get_blob(self, blob: BlobReference) -> bytes | None:
        return None if self._blobs is None else self._blobs.get(blob)

    def drop_blob(self, blob: BlobReference) -> None:
        if self._blobs is not None:
            self._blobs.delete(blob.name)

    def store(self, queue: str, record: Enqueue | EnqueueMany) -> Future[None]:
        stored: Future[None] = Future()
        headers = [*trace_headers()]
        if _is_urgent(record):
            self._urgent_sends.append(record.send_id)
            headers += URGENT_HEADERS
        self._send(
            self._topics.enqueue, home_shard(queue, self.shards), record, queue.encode(), stored, headers
        )
        if threading.current_thread() is self._poller:  # a finalizer, which would wait for its own thread
            start_thread("acknowledgements", partial(self._poll_until, stored.done), log_failure)
        return stored

    def hand_over(
        self, queue: str, rows: list[HandoverRow], read_after_at: int, released: list[str]
    ) -> Future[Reply]:
        reply: Future[Reply] = Future()
        request_id = token_hex(12)

        def send(reply_to: ReplyTo) -> None:
            nonlocal rows, released
            handover = Handover(request_id, queue, reply_to, rows, read_after_at, released)
            rows, released = [], []  # a repeat only asks, so that a long outage does not fill the topic
            self._send_home(queue, handover, _failing_if_refused(reply))

        self._replies.post(request_id, Pending(reply, send, repeat_seconds=_ASK_AGAIN_SECONDS))
        return reply

    def now_ms(self) -> int:
        return now_ms()

    def ask(self, question: Question, *, is_awaited: bool = False) -> Inquiry:
        inquiry, request_id = question.new_inquiry(), token_hex(12)

        def send(reply_to: ReplyTo) -> None:
            is_urgent = question.send_id is not None and question.send_id in self._urgent_sends
            request = question.as_request(request_id, reply_to)
            self._send_home(question.queue, request, Future(), URGENT_HEADERS if is_urgent else ())

        def is_settled_by(reply: Reply) -> bool:
            inquiry.note(reply)
            return question.is_settled_by(reply)

        self._replies.post(request_id, Pending(inquiry, send, is_settled_by, _ASK_AGAIN_SECONDS))
        return inquiry

    def signal(self, signal: Signal) -> Inquiry:
        inquiry = Inquiry()

        def send(reply_to: ReplyTo) -> None:
            self._send_home(signal.queue, replace(signal, reply_to=reply_to), Future())

        self._replies.post(signal.id or "", Pending(inquiry, send, repeat_seconds=_ASK_AGAIN_SECONDS))
        return inquiry

    def request_schedule(self, request: ScheduleRequest) -> Future[Reply]:
        answer: Future[Reply] = Future()
        request_id = token_hex(12)

        def send(reply_to: ReplyTo) -> None:
            record = replace(request, id=request_id, reply_to=reply_to)
            self._send_home(request.schedule, record, _failing_if_refused(answer))

        def is_settled_by(reply: Reply) -> bool:
            return reply.rejection is None or reply.rejection.reason != BUSY

        self._replies.post(request_id, Pending(answer, send, is_settled_by, _ASK_AGAIN_SECONDS))
        return answer

    def control(
        self,
        shard: int,
        operation: str,
        arguments: str,
        *,
        actor: str | None = None,
        reason: str | None = None,
        ttl_ms: int = 10_000,
    ) -> Future[Answer]:
        answer: Future[Answer] = Future()
        request_id = token_hex(12)

        def send(reply_to: ReplyTo) -> None:
            control = Control(request_id, operation, arguments, ttl_ms, reply_to.partition, actor, reason)
            self._send(self._topics.control, shard, control, None, _failing_if_refused(answer))

        self._answers.post(request_id, Pending(answer, send))
        return answer

    def silence(self, *, of_broker: bool = False) -> str:
        is_broker_silent = (
            len(self._producer) > 0 and time.monotonic() > self._acknowledged_at + _ASK_AGAIN_SECONDS + 1
        )
        if of_broker or is_broker_silent or not self.is_ready:
            return str(self.namespace.troubles.unavailable())
        return (
            f"No processor of the namespace {self._settings.namespace!r} has answered. "
            "Start one with `pipeline processor`."
        )

    def close(self) -> None:
        self._is_closing = True
        for part in (self._replies, self._answers, self.namespace):
            part.close()
        if threading.current_thread() is not self._poller:  # the garbage collector may call from any thread
            self._poller.join()

    @cached_property
    def _blobs(self) -> BlobStore | None:
        return None if self._settings.blob_store is None else BlobStore(self._settings.blob_store)

    def _send_home(self, name: str, record: Record, stored: Future[None], headers: Headers = ()) -> None:
        """Sends a request to the shard of a queue's or a schedule's name."""
        partition = home_shard(name, self.shards)
        self._send(self._topics.enqueue, partition, record, name.encode(), stored, headers)

    def _send(
        self,
        topic: str,
        partition: int,
        record: Record,
        key: bytes | None,
        stored: Future[None],
        headers: Headers = (),
    ) -> None:
        value = self.namespace.codec.encode(record)
        try:
            self._producer.produce(
                topic, value, key, partition, on_delivery=partial(self._conclude, stored), headers=[*headers]
            )
        except KafkaException as error:
            self._conclude(stored, error_of(error), None)
        except BufferError:
            self._conclude(stored, KafkaError(KafkaError._QUEUE_FULL), None)

    def _conclude(self, stored: Future[None], error: KafkaError | None, _message: Message | None) -> None:
        with suppress(InvalidStateError):  # whoever waited has given up
            if error is None:
                self._acknowledged_at = time.monotonic()
                stored.set_result(None)
            elif cure := _SURELY_NOT_STORED.get(error.code()):
                stored.set_exception(
                    NotStored(f"Kafka refused it: {error.str()}. {cure}", maybe_stored=False)
                )
            else:
                reason = f"{error.str()}. {self.namespace.troubles.unavailable()}"
                stored.set_exception(NotStored(reason, maybe_stored=True))

    def _poll(self) -> None:
        with suppress(KafkaException):
            warm_up(self._producer, self._topics.enqueue, timeout_seconds=0.5)
        self._poll_until(lambda: False)
        self._producer.purge()

    def _poll_until(self, is_over: Callable[[], bool]) -> None:
        while not self._is_closing and not is_over():
            self._producer.poll(0.1)


def _is_urgent(record: Enqueue | EnqueueMany) -> TypeGuard[Enqueue]:
    if not isinstance(record, Enqueue) or record.priority is None:
        return False
    return record.priority < NORMAL and has_no_place(record)


def _failing_if_refused(answer: Future[Any]) -> Future[None]:
    """A future for a request's sending. If Kafka refuses the request, nobody need wait for its answer."""

    def fail(sent: Future[None]) -> None:
        if isinstance(error := sent.exception(), NotStored) and not error.maybe_stored:
            with suppress(InvalidStateError):
                answer.set_exception(SetupError(str(error)))

    sending: Future[None] = Future()
    sending.add_done_callback(fail)
    return sending
