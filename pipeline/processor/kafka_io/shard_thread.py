"""Runs a shard machine on Kafka, on a thread that lasts for one opening."""

import gc
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field

from confluent_kafka import KafkaError, KafkaException

from pipeline.base.threads import Thread, start_thread
from pipeline.kafka.clients import error_of
from pipeline.kafka.descriptions import describe_topics
from pipeline.kafka.namespace import Namespace
from pipeline.kafka.topic_admin import TopicAdmin
from pipeline.processor.checkpoint import NO_TOPIC_ID, UnusableState
from pipeline.processor.host import CommitFailed, InputTopic
from pipeline.processor.inbox import Feed, Inbox
from pipeline.processor.kafka_io.messenger import Messenger
from pipeline.processor.kafka_io.provisioner import Provisioner
from pipeline.processor.kafka_io.reader import Reader
from pipeline.processor.kafka_io.shared_namespace import SharedNamespace
from pipeline.processor.kafka_io.storage import KafkaStateLog, RocksFolder, shard_path
from pipeline.processor.kafka_io.transactions import Transactions
from pipeline.processor.machine import ShardMachine
from pipeline.processor.outgoing import Outgoing
from pipeline.processor.step import Stepper
from pipeline_state.commands.namespace import Question
from pipeline_state.engine import Engine
from pipeline_state.records.effects import Effects
from pipeline_state.records.policies import Policies

Observer = Callable[[ShardMachine, Engine, Effects], None]

_COUNT_WORKERS_SECONDS = 0.25
_NO_LINKS = (KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError.TOPIC_AUTHORIZATION_FAILED)


@dataclass
class Services:
    """What the shards of one processor share."""

    namespace: Namespace
    admin: TopicAdmin
    reader: Reader
    messenger: Messenger
    provisioner: Provisioner
    shared: SharedNamespace
    observers: list[Observer]  # called after each step, on its shard's thread
    input_topics: dict[str, InputTopic] = field(default_factory=dict)

    def look_at_input_topics(self) -> None:
        names = [feed.topic for feed in Inbox(self.namespace.topics, 0, {}).feeds]
        found = {}
        for name, future in describe_topics(self.admin.client, names).items():
            try:
                topic = future.result()
            except KafkaException as error:
                code = error_of(error).code()
                if name == self.namespace.topics.links and code in _NO_LINKS:
                    found[name] = InputTopic(None, 0)
                elif code != KafkaError.UNKNOWN_TOPIC_OR_PART:
                    raise
            else:
                topic_id = str(topic.topic_id)
                found[name] = InputTopic(None if topic_id == NO_TOPIC_ID else topic_id, len(topic.partitions))
        self.input_topics = found


class ShardThread:
    """The machine's driver and its `Host`."""

    outages: tuple[type[Exception], ...] = (KafkaException,)

    def __init__(self, number: int, services: Services, on_crash: Callable[[BaseException], None]) -> None:
        self._number, self._services, self._on_crash = number, services, on_crash
        namespace = services.namespace
        self.codec, self.topics, self.shards = namespace.codec, namespace.topics, namespace.shards
        self.state_log = KafkaStateLog(namespace.settings, services.admin, number)
        self.folder = RocksFolder(shard_path(namespace.settings, number))
        self.machine = ShardMachine(number, self)
        self._news, self._stopping = threading.Event(), threading.Event()
        self._thread: Thread | None = None
        self._count_workers_at = 0.0

    @property
    def stepper(self) -> Stepper | None:
        """Set while the shard serves."""
        return self.machine.stepper

    @property
    def is_running(self) -> bool:
        return self._thread is not None and self._thread.is_alive()

    def start(self) -> None:
        self._stopping.clear()
        self.machine.open()
        self._thread = start_thread(f"shard-{self._number}", self._drive, self._on_crash)

    def wake(self) -> None:
        self._news.set()

    def stop(self) -> None:
        self._stopping.set()
        self.wake()

    def join(self) -> None:
        if self._thread is not None:
            self._thread.join()

    def _drive(self) -> None:
        with closing(self.machine):
            while self.machine.is_open and not self._stopping.is_set():
                if sleep_ms := self.machine.advance():
                    self._news.wait(sleep_ms / 1000)
                self._news.clear()
        # An engine's parts refer to one another, and each failed opening would keep its step's payloads.
        gc.collect()

    def monotonic_ms(self) -> int:
        return time.monotonic_ns() // 1_000_000

    def fence(self) -> Transactions:
        return Transactions(self._services.namespace.settings, self._number)

    def broker_time(self) -> int:
        return self._services.messenger.broker_time(self._number)

    def pulse(self, on_appended: Callable[[int], None]) -> None:
        self._services.messenger.pulse(self._number, lambda pulse: on_appended(pulse.timestamp()[1]))

    def input_topics(self, *, fresh: bool) -> Mapping[str, InputTopic]:
        if fresh:
            self._services.look_at_input_topics()
        return self._services.input_topics

    def follow(self, inbox: Inbox, feeds: Sequence[Feed]) -> None:
        inbox.on_news = self.wake
        self._services.reader.follow(inbox, feeds)

    def unfollow(self, inbox: Inbox) -> None:
        self._services.reader.drop(inbox)
        self._services.provisioner.want(self._number, frozenset())

    def policies(self) -> Policies:
        return self._services.namespace.policies.policies

    def deliverable(self) -> Mapping[str, int]:
        return self._services.provisioner.deliverable

    def answer(self, question: Question) -> object:
        return self._services.shared.answer(question)

    def send(self, messages: Iterable[Outgoing]) -> None:
        self._services.messenger.send(messages)

    def note_step(self, engine: Engine, effects: Effects) -> None:
        provisioner = self._services.provisioner
        if provisioner.want(self._number, engine.queue_names()):
            provisioner.retire(fact.queue or "" for fact in effects.facts if fact.fact == "queue_deleted")
        if time.monotonic() >= self._count_workers_at:
            self._count_workers_at = time.monotonic() + _COUNT_WORKERS_SECONDS
            provisioner.need(self._number, engine.needed_partitions())
        for observe in self._services.observers:
            observe(self.machine, engine, effects)

    def note_failure(self, error: Exception) -> None:
        if isinstance(error, UnusableState):
            self._on_crash(error)
        elif isinstance(error, CommitFailed) and not error.is_fenced:
            self._services.provisioner.blame(error.topics, str(error))
