"""Makes Kafka clients. Users' properties win over our tuning, but never over what correctness needs."""

import logging
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar, cast

import confluent_kafka
from confluent_kafka import Consumer, KafkaError, KafkaException, Message
from confluent_kafka.admin import AdminClient

from pipeline.errors import InvalidOption, Unavailable
from pipeline.kafka.callbacks import start_with_token, users_properties
from pipeline.kafka.green import GreenClient, green_library
from pipeline.kafka.producer import Producer
from pipeline.settings import Settings
from pipeline.wire.topics import Topics

Client = TypeVar("Client")
Properties = Mapping[str, Any]

REQUEST_TIMEOUT_SECONDS = 10
# For a consumer that stays on one partition. A record ends a fetch at once, so it delays nothing.
LONG_FETCH_WAIT_MS = 2_000
# Above the highest `max_message_bytes` that a policy may set. Topics enforce the actual one.
LARGEST_RECORD_BYTES = 68 * 2**20
_POLLED_BYTES = 8 * 2**20
_REPEAT_WARNING_SECONDS = 30

_TUNING = {
    "socket.nagle.disable": True,
    "retry.backoff.ms": 5,
    "reconnect.backoff.max.ms": 1000,
    # librdkafka would write to stderr. Its errors reach `Troubles`, which says them once.
    "log_level": 0,
}

log = logging.getLogger("pipeline.kafka")


class Troubles:
    """Remembers a client's last connection error, since a timeout alone does not say what to fix."""

    def __init__(self, settings: Settings) -> None:
        self._address = settings.bootstrap_servers
        self.warns = False
        self._warn_again_at = 0.0
        self._last = ""

    def __call__(self, error: KafkaError) -> None:
        if error.code() == KafkaError._ALL_BROKERS_DOWN:
            return
        self._last = error.str()
        if self.warns and time.monotonic() >= self._warn_again_at:
            self._warn_again_at = time.monotonic() + _REPEAT_WARNING_SECONDS
            log.warning("%s", self.unavailable(), extra={"event": "kafka_unavailable"})

    def unavailable(self) -> Unavailable:
        cause = f" ({self._last})" if self._last else ""
        return Unavailable(
            f"Kafka at {self._address} does not answer{cause}. Start one with `pipeline dev` or "
            "`pipeline broker`, or correct PIPELINE_BOOTSTRAP_SERVERS and any PIPELINE_KAFKA__* settings."
        )


def new_producer(settings: Settings, required: Properties) -> Producer:
    tuning = {"linger.ms": 0, "message.max.bytes": LARGEST_RECORD_BYTES}
    # No log level silences a fatal error, such as being fenced, and on stderr it would break JSON logs.
    new_client = partial(_make, confluent_kafka.Producer, settings, {**tuning, "logger": log}, required)
    return Producer(new_client, is_transactional="transactional.id" in required)


def warm_up(producer: Producer, topic: str, timeout_seconds: float = REQUEST_TIMEOUT_SECONDS) -> None:
    """Fetches a topic's metadata, so that an idempotent producer's first record leaves at once."""
    # librdkafka asks for a producer id when metadata arrives, or else after 500 ms. The first answer
    # closes the bootstrap connection and leaves no broker to ask, so it takes a second one.
    for _ in range(2):
        producer.list_topics(topic, timeout=timeout_seconds)


def new_consumer(settings: Settings, required: Properties, *, fetch_wait_ms: int = 100) -> Consumer:
    """Reads committed records. Unless `required` names a group, it is meant for `assign()`."""
    tuning = {
        "fetch.queue.backoff.ms": 5,
        "fetch.error.backoff.ms": 50,
        "fetch.wait.max.ms": fetch_wait_ms,
        "session.timeout.ms": 6_000,
        # The one bound on what a batch inflates to, and only under zstd. librdkafka triples its buffer until
        # the batch fits or the buffer would pass this.
        "receive.message.max.bytes": 3 * LARGEST_RECORD_BYTES,
    }
    always = {
        "group.id": Topics(settings.namespace).group("readers"),
        "isolation.level": "read_committed",
        "enable.auto.commit": False,
        "auto.offset.reset": "error",
    }
    return _make(Consumer, settings, tuning, {**always, **required})


def new_admin(settings: Settings, troubles: Callable[[KafkaError], None] | None = None) -> AdminClient:
    return _make(AdminClient, settings, {}, {"error_cb": troubles} if troubles else {})


def poll_batch(consumer: Consumer, timeout_seconds: float, most: int = 2000) -> list[Message]:
    """Waits only for the first record. `consume` alone would wait until it had them all."""
    first = consumer.poll(timeout_seconds)
    if first is None:
        return []
    # Each record is copied out of what librdkafka has inflated, so large ones are taken few at a time.
    return [first, *consumer.consume(min(most, _POLLED_BYTES // max(len(first), 1)), 0)]


def error_of(exception: KafkaException) -> KafkaError:
    error: KafkaError = exception.args[0]
    return error


def _make(
    client: Callable[[dict[str, Any]], Client], settings: Settings, tuning: Properties, required: Properties
) -> Client:
    address = {"bootstrap.servers": settings.bootstrap_servers, "client.id": "pipeline"}
    # By default a mere look at a topic makes the broker create it, with settings that lose jobs.
    always = {"allow.auto.create.topics": False}
    users = users_properties(settings)
    for name, taker in (("on_delivery", confluent_kafka.Producer), ("on_commit", Consumer)):
        if client is not taker:
            users.pop(name, None)
    properties = {**address, **_TUNING, **tuning, **users, **always, **required}
    if "error_cb" in users and "error_cb" in required:
        properties["error_cb"] = lambda error: (required["error_cb"](error), users["error_cb"](error))
    make: Callable[[dict[str, Any]], Any] = partial(GreenClient, client) if green_library() else client
    try:
        return cast(
            Client, start_with_token(make, properties) if "oauth_cb" in properties else make(properties)
        )
    except KafkaException as error:
        problem = error_of(error).str()
    except TypeError as error:
        problem = str(error)
    raise InvalidOption(f"librdkafka refuses its settings: {problem}. Correct PIPELINE_KAFKA__*.")
