"""Follows `config`, so that a process always has the shard count, the policies and the schemas at hand."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Self

import msgspec
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Message, TopicPartition
from confluent_kafka.admin import AdminClient

from pipeline.base.threads import keep_running
from pipeline.errors import PipelineError, SetupError
from pipeline.kafka import config_records as records
from pipeline.kafka.clients import (
    LONG_FETCH_WAIT_MS,
    REQUEST_TIMEOUT_SECONDS,
    Troubles,
    new_admin,
    new_consumer,
)
from pipeline.kafka.compressed import poll_past_bad_batches
from pipeline.kafka.reading import offsets_of, partition_count
from pipeline.settings import Settings
from pipeline.wire.codec import make_codec
from pipeline.wire.topics import Topics
from pipeline_state.policies.resolved import ResolvedPolicies
from pipeline_state.records.policies import Policies

_RETRY_SECONDS = 0.2

log = logging.getLogger("pipeline.kafka")


class Namespace:
    """Starts following at once, and never blocks until asked to: call `wait` before reading from it."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.topics = Topics(settings.namespace)
        self.troubles = Troubles(settings)
        self.is_ready = False
        self.shards = 0
        self.policies = ResolvedPolicies(Policies())
        self.queues: dict[str, str] = {}  # by key, in the order in which they were registered
        self.schemas: dict[str, str] = {}  # by key
        self.codec = make_codec(settings, self._find_schema, self.schemas, self.refresh)
        self.on_change: Callable[[], None] = lambda: None
        self._position = 0
        self._problem: PipelineError | None = None
        self._attempts = 0
        self._users = 1
        self._changed = threading.Condition()
        self._closing = threading.Event()
        properties = {
            "enable.partition.eof": True,
            "auto.offset.reset": "earliest",
            "error_cb": self.troubles,
        }
        consumer = new_consumer(settings, properties, fetch_wait_ms=LONG_FETCH_WAIT_MS)
        self._thread = keep_running("config", lambda: self._follow(consumer), self._closing.is_set)

    def __enter__(self) -> Self:
        try:
            self.wait()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    @cached_property
    def admin(self) -> AdminClient:
        return new_admin(self.settings)

    def wait(self, timeout_seconds: float = REQUEST_TIMEOUT_SECONDS) -> None:
        """Returns once `config` has been read. Raises `SetupError` or `Unavailable` if it cannot be."""
        with self._changed:
            # A look that began before this call may have just missed the namespace's creation.
            fresh = self._attempts + (2 if self._attempts else 1)
            self._changed.wait_for(
                lambda: self.is_ready or (self._problem is not None and self._attempts >= fresh),
                timeout_seconds,
            )
            if not self.is_ready:
                raise (
                    type(self._problem)(str(self._problem)) if self._problem else self.troubles.unavailable()
                )

    def refresh(self, timeout_seconds: float = REQUEST_TIMEOUT_SECONDS) -> None:
        """Returns once everything that was on `config` at the call has been read."""
        try:
            [end] = offsets_of(self.admin, [(self.topics.config, 0)], None, timeout_seconds).values()
        except KafkaException:
            raise self.troubles.unavailable() from None
        with self._changed:
            if not self._changed.wait_for(lambda: self._position >= end, timeout_seconds):
                raise self.troubles.unavailable()

    def share(self) -> Self:
        """Adds a user, who must `close` it too. It follows `config` until the last has done so."""
        with self._changed:
            self._users += 1
        return self

    def close(self) -> None:
        with self._changed:
            self._users -= 1
            if self._users > 0:
                return
        self._closing.set()
        if self._thread is not threading.current_thread():  # the garbage collector may call from any thread
            self._thread.join()

    def _find_schema(self, fingerprint: bytes) -> str | None:
        key = records.schema_key(fingerprint)
        if key not in self.schemas:
            self.refresh()
        return self.schemas.get(key)

    def _follow(self, consumer: Consumer) -> None:
        while not self.is_ready and not self._closing.is_set():
            self._open(consumer)
        while not self._closing.is_set():
            try:
                self._read(consumer, 0.05)
            except SetupError as error:
                log.error("%s", error, extra={"event": "config_unreadable"})
        consumer.close()

    def _open(self, consumer: Consumer) -> None:
        problem: PipelineError | None = None
        try:
            self._catch_up(consumer)
        except PipelineError as error:
            problem = error
        except KafkaException:
            with suppress(KafkaException):
                consumer.poll(0)  # tells `troubles` why
        else:
            self.is_ready = not self._closing.is_set()
        with self._changed:
            self._problem, self._attempts = problem, self._attempts + 1
            self._changed.notify_all()
        if not self.is_ready:
            self._closing.wait(_RETRY_SECONDS)

    def _catch_up(self, consumer: Consumer) -> None:
        if partition_count(consumer, self.topics.config, timeout_seconds=1):
            _, end = consumer.get_watermark_offsets(TopicPartition(self.topics.config, 0), timeout=2)
            self._position = 0
            if end:  # or the next look would wait behind a fetch that finds nothing
                consumer.assign([TopicPartition(self.topics.config, 0, OFFSET_BEGINNING)])
            while self._position < end and not self._closing.is_set():
                self._read(consumer, 0.005)
        if not self.shards:
            raise SetupError(
                f"Kafka at {self.settings.bootstrap_servers} has no namespace {self.settings.namespace!r}. "
                "Start `pipeline processor` or run `pipeline setup`, or correct PIPELINE_NAMESPACE."
            )

    def _read(self, consumer: Consumer, timeout_seconds: float) -> None:
        messages = poll_past_bad_batches(consumer, self.settings, timeout_seconds)
        position = self._position
        for message in messages:
            if (error := message.error()) is None:
                self._adopt(message)
            elif error.code() == KafkaError._PARTITION_EOF:
                position = message.offset() or 0
            elif error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
                raise SetupError(f"{error.str()}. Grant the ACLs that `pipeline setup --print` lists.")
        # A commit marker moves the position, and gives no record.
        position = max(position, consumer.position([TopicPartition(self.topics.config, 0)])[0].offset)
        if position != self._position:
            with self._changed:
                self._position = position
                self._changed.notify_all()
            self.on_change()

    def _adopt(self, message: Message) -> None:
        key, value = (message.key() or b"").decode(errors="replace"), message.value()
        try:
            if key.startswith(records.QUEUE_PREFIX):
                # Replaced and not changed, since other threads iterate over it.
                others = {other: name for other, name in self.queues.items() if other != key or value}
                self.queues = others | ({key: msgspec.json.decode(value, type=str)} if value else {})
            elif key.startswith(records.SCHEMA_PREFIX) and value:
                self.schemas[key] = value.decode()
            elif key == records.POLICIES_KEY and value:
                self.policies = ResolvedPolicies(records.read_policies(value))
            elif key == records.NAMESPACE_KEY and value:
                self.shards = records.check_format(self.settings.namespace, value).shards
        except ValueError as error:
            log.error(
                "Ignoring the record %r on %s, which pipeline did not write: %s",
                *(key, self.topics.config, error),
                extra={"event": "config_unreadable"},
            )
