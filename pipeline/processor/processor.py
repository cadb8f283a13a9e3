"""A processor: opens the shards that the group gives it, and opens them again when they fail."""

import logging
import threading
import time
from contextlib import AbstractContextManager, ExitStack, closing, suppress

from confluent_kafka import KafkaException
from filelock import FileLock, Timeout

from pipeline.admin.cluster_checks import check_topics
from pipeline.base.file_handles import FileHandleWatch
from pipeline.base.memory import MemoryTrimmer
from pipeline.base.threads import Background, call_on_thread
from pipeline.errors import SetupError
from pipeline.kafka.clients import REQUEST_TIMEOUT_SECONDS
from pipeline.kafka.namespace import Namespace
from pipeline.kafka.reading import unavailable
from pipeline.kafka.schema_publisher import publish_schemas
from pipeline.kafka.setup import create_namespace
from pipeline.kafka.topic_admin import TopicAdmin
from pipeline.processor.kafka_io.messenger import Messenger
from pipeline.processor.kafka_io.ownership import Ownership
from pipeline.processor.kafka_io.provisioner import Provisioner
from pipeline.processor.kafka_io.reader import Reader
from pipeline.processor.kafka_io.scout import Scout
from pipeline.processor.kafka_io.shard_thread import Observer, Services, ShardThread
from pipeline.processor.kafka_io.shared_namespace import SharedNamespace
from pipeline.processor.kafka_io.storage import namespace_path
from pipeline.processor.kafka_io.trimming import trim_input
from pipeline.settings import Settings
from pipeline.sinks.blob_collector import collecting_blobs
from pipeline.sinks.notifier import notifying

# A revoked shard serves until its next owner fences it, and stays open if it is handed straight back.
_LINGER_SECONDS = 2
_SHOW_PROGRESS_SECONDS = 5
_LOOK_AT_TOPICS_SECONDS = 2
_TRIM_SECONDS = 300

log = logging.getLogger("pipeline.processor")


class Processor:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.shards: dict[int, ShardThread] = {}
        self.observers: list[Observer] = []  # called on a shard's thread
        self.services: Services | None = None
        self.is_ready = False  # it has joined the group, and all its shards serve

    def run(self, stop: threading.Event) -> None:
        """Serves until `stop` is set. Raises if Kafka cannot be reached at the start, and never later."""
        with ExitStack() as cleanup:
            cleanup.enter_context(_lock_folder(self.settings))
            background = Background()
            # A client that signs in by token takes a second to start, so each is made well before its use.
            admin = TopicAdmin(self.settings)
            namespace = cleanup.enter_context(closing(Namespace(self.settings)))
            _prepare(namespace, admin)
            ownership = Ownership(namespace, self._check_fence)
            services = self.services = self._start_services(namespace, admin, cleanup, background)
            cleanup.enter_context(closing(ownership)).join()
            cleanup.callback(self._close_shards)
            show_progress_at, handles, memory = 0.0, FileHandleWatch(), MemoryTrimmer()
            while not stop.is_set():
                ownership.poll(0.05)
                handles.poll()
                memory.poll()
                background.check()
                self._reconcile(ownership, services, background)
                if time.monotonic() > show_progress_at:
                    show_progress_at = time.monotonic() + _SHOW_PROGRESS_SECONDS
                    ownership.show_progress(self._stepped_offsets(services.reader))

    def _start_services(
        self, namespace: Namespace, admin: TopicAdmin, cleanup: ExitStack, background: Background
    ) -> Services:
        # Each of these waits for a client of its own, so they start side by side.
        shared = call_on_thread("config-writer", lambda: SharedNamespace(namespace))
        scout = cleanup.enter_context(closing(Scout(self.settings)))
        reader = cleanup.enter_context(closing(Reader(self.settings, scout.follow)))
        messenger = cleanup.enter_context(closing(Messenger(namespace)))
        provisioner = Provisioner(namespace, admin, self._wake_shards)
        services = Services(namespace, admin, reader, messenger, provisioner, shared.result(), self.observers)
        namespace.on_change = self._wake_shards
        cleanup.callback(background.stop)
        background.repeat("reader", reader.poll)
        background.repeat("scout", scout.poll)
        background.repeat("messenger", messenger.poll, 0.1)
        background.repeat("provisioner", provisioner.poll)
        background.repeat("topics", lambda: _look_at_input_topics(services), _LOOK_AT_TOPICS_SECONDS)
        background.repeat("trimmer", lambda: self._trim(admin), _TRIM_SECONDS)
        cleanup.enter_context(notifying(namespace))
        cleanup.enter_context(collecting_blobs(namespace))
        return services

    def _reconcile(self, ownership: Ownership, services: Services, background: Background) -> None:
        for number, shard in list(self.shards.items()):
            if number not in ownership.owned:
                if not shard.is_running:
                    del self.shards[number]
                elif time.monotonic() > ownership.revoked_at[number] + _LINGER_SECONDS:
                    shard.stop()
        for number in sorted(ownership.owned):
            if number not in self.shards:
                self.shards[number] = ShardThread(number, services, background.fail)
            shard = self.shards[number]
            if not shard.is_running and shard.machine.may_open() and ownership.confirm(number):
                shard.start()
        serving = {number for number, shard in self.shards.items() if shard.stepper is not None}
        self.is_ready = ownership.has_joined and ownership.owned <= serving

    def _check_fence(self, number: int) -> None:
        """Makes a shard commit if it comes back while still open: it may have had another owner meanwhile."""
        if shard := self.shards.get(number):
            shard.machine.insist_on_commit()
            shard.wake()

    def _wake_shards(self) -> None:
        for shard in list(self.shards.values()):
            shard.wake()

    def _stepped_offsets(self, reader: Reader) -> dict[tuple[str, int], int]:
        steppers = [stepper for shard in self.shards.values() if (stepper := shard.stepper) is not None]
        feeds = [feed for stepper in steppers for feed in stepper.inbox.feeds]
        return {(feed.topic, feed.partition): reader.stepped_to(feed) for feed in feeds}

    def _trim(self, admin: TopicAdmin) -> None:
        for number, shard in list(self.shards.items()):
            if (stepper := shard.stepper) is not None:
                try:
                    trim_input(admin.client, stepper.checkpoint)
                except KafkaException as error:
                    fields = {"event": "trim_failed", "shard": number}
                    log.warning("Shard %d's old input stays for now: %s", number, error, extra=fields)

    def _close_shards(self) -> None:
        self.is_ready = False
        for shard in self.shards.values():
            shard.stop()
        for shard in self.shards.values():
            shard.join()
        self.shards = {}


def _prepare(namespace: Namespace, admin: TopicAdmin) -> None:
    """Creates what the namespace lacks, reads its `config`, and checks its topics."""
    create_namespace(namespace.settings, admin=admin, needs_links=False)
    namespace.troubles.warns = True
    namespace.wait()
    publish_schemas(namespace.codec, namespace.topics)
    _inspect_topics(namespace, admin)  # an administrator may have made them by hand


def _inspect_topics(namespace: Namespace, admin: TopicAdmin) -> None:
    """Raises for a wrong clean-up policy, which is sure to lose jobs. It only logs the lesser risks."""
    try:
        specs = admin.existing_topics(namespace.shards, namespace.policies.policies)
        findings = check_topics(admin, specs, REQUEST_TIMEOUT_SECONDS)
    except KafkaException as error:
        raise unavailable(error, "checking the namespace's topics") from None
    for finding in findings:
        if "cleanup.policy" in (finding.cure or ""):
            raise SetupError(f"{finding.message} {finding.cure}")
        level = logging.ERROR if finding.severity == "error" else logging.WARNING
        log.log(level, "%s %s", finding.message, finding.cure, extra={"event": "topic_unsafe"})


def _look_at_input_topics(services: Services) -> None:
    with suppress(KafkaException):  # the shards report an outage
        services.look_at_input_topics()


def _lock_folder(settings: Settings) -> AbstractContextManager[object]:
    folder = namespace_path(settings)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        return FileLock(folder / "lock", blocking=False).acquire()
    except Timeout:
        raise SetupError(
            f"Another processor is using {folder}. Give each one a folder of its own, "
            "with --state-dir or PIPELINE_STATE_DIR."
        ) from None
    except OSError as error:
        raise SetupError(
            f"Cannot use {folder}: {error.strerror}. Set PIPELINE_STATE_DIR to another."
        ) from None
