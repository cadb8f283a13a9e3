"""Writes a namespace to a file: each shard as it was after one step, and then its unread input."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

from confluent_kafka import KafkaException
from msgspec import DecodeError, json, msgpack
from msgspec.structs import replace

from pipeline.audit.imported import imported_journal_facts
from pipeline.audit.log import SILENT, HistoryLog, ReadProgress
from pipeline.audit.scratch import Scratch
from pipeline.audit.stored_journals import StoredJournal, decode_job_entry
from pipeline.base.durations import now_ms
from pipeline.errors import SetupError, Unavailable
from pipeline.kafka.layout import SPARE_BYTES
from pipeline.kafka.namespace import Namespace
from pipeline.kafka.reading import headers_of, unavailable
from pipeline.kafka.topic_admin import TopicAdmin
from pipeline.moving.contents import Contents, NewerRecords
from pipeline.moving.cut import Cut, ShardRecords
from pipeline.moving.file import Entry, Header, InputName, Stored, Told, Unread, write_file
from pipeline.moving.record_kinds import MOVES, kind_of
from pipeline.processor.checkpoint import UnfinishedImport
from pipeline.processor.incoming import Headers
from pipeline.processor.outgoing import SENDER_HEADER
from pipeline.processor.routing import APPENDED_HEADER
from pipeline.settings import Settings
from pipeline.wire.codec import SCHEMA_HEADER, Codec
from pipeline.wire.directory import ID_TO_WRITE_PREFIX
from pipeline.wire.errors import Unreadable
from pipeline_state.model.parking import Parked
from pipeline_state.records.commands import Enqueue, EnqueueMany, Request, Signal
from pipeline_state.records.jobs import Job, Receipt
from pipeline_state.records.outbox import Handover
from pipeline_state.records.policies import Policies
from pipeline_state.store import keys

log = logging.getLogger("pipeline.kafka")


def export_namespace(settings: Settings, path: Path, progress: ReadProgress = SILENT) -> Contents:
    """Needs no processor, and disturbs none."""
    with Namespace(settings) as namespace, Scratch() as scratch:
        try:
            export = _Export(namespace, scratch, progress)
            write_file(path, export.header(), export.entries())
        except KafkaException as error:
            raise unavailable(error, f"exporting {settings.namespace!r}") from None
        except (DecodeError, NewerRecords) as error:
            raise SetupError(
                f"The namespace stores what this release does not know: {error}. "
                "Export with the release that the processors run."
            ) from None
        return export.contents


class _Export:
    def __init__(self, namespace: Namespace, scratch: Scratch, progress: ReadProgress) -> None:
        self.contents = Contents()
        self._namespace, topics = namespace, namespace.topics
        self._policies, self._at = namespace.policies, now_ms()
        self._inputs: dict[str, InputName] = {topics.enqueue: "enqueue", topics.forwarded: "forwarded"}
        if TopicAdmin(namespace.settings).has(topics.links, namespace.shards):
            self._inputs[topics.links] = "links"
        self._cut = Cut(HistoryLog(namespace), scratch, list(self._inputs), progress)

    def header(self) -> Header:
        namespace = self._namespace
        # The new namespace's registry says which ids to write with.
        schemas = {
            key: text
            for key, text in namespace.schemas.copy().items()
            if not key.startswith(ID_TO_WRITE_PREFIX)
        }
        policies = json.encode(self._policies.policies)
        return Header(namespace.settings.namespace, namespace.shards, self._at, policies, schemas)

    def entries(self) -> Iterator[Entry]:
        self._cut.take()
        self._check_shards()
        for entry in chain(self._stored(), *map(self._unread, self._inputs)):
            self.contents.add(entry)
            yield entry

    def _check_shards(self) -> None:
        copies = self._cut.records
        if any(records.get(keys.IMPORT) is not None for records in copies):
            raise UnfinishedImport
        adopted = {
            msgpack.decode(each.get(keys.POLICIES) or b"\x80", type=Policies).version for each in copies
        }
        # Shards follow a change of policies together: a schedule may go from one to another.
        if len(adopted) > 1 or max(adopted) > self._policies.policies.version:
            raise Unavailable(
                "The shards have not all adopted the same policies, as happens while those change. "
                "Export again, once `pipeline doctor` says that every shard answers."
            )

    def _stored(self) -> Iterator[Entry]:
        for records, key, value in self._cut.items():
            match MOVES.get(kind_of(key)):
                case "by_key" if key.startswith(keys.JOBS):
                    yield Stored(key, value, records.get(keys.PAYLOADS + key[1:]))
                    if "flows" in self.contents.features:  # whose key comes first
                        yield from self._journal_facts(records, decode_job_entry(value))
                case "by_key" | "by_value" | "by_name" | "merged" | None:
                    yield Stored(key, value)
                case "as_input":
                    parked = msgpack.decode(value, type=Parked)
                    if name := self._inputs.get(parked.topic):
                        entry = Unread(name, parked.partition, None, parked.value, _unsigned(parked.headers))
                        record = self._decoded(entry)
                        yield _moved_signal(entry, record, parked.at) if isinstance(record, Signal) else entry

    def _journal_facts(self, records: ShardRecords, job: Job | Receipt) -> Iterator[Told]:
        if isinstance(job, Job) and job.journal is not None:
            journal = StoredJournal(records.get, job.queue, job.journal)
            is_public = self._policies.for_queue(job.queue).history_payloads
            for fact in imported_journal_facts(job, journal, self._at, is_public=is_public):
                yield Told(msgpack.encode(fact))

    def _unread(self, topic: str) -> Iterator[Unread]:
        """Leaves out questions and an outbox's rows, which are sent again, and too large a record."""
        for message in self._cut.unread(topic):
            headers = _unsigned(headers_of(message) or ())
            entry = Unread(
                self._inputs[topic], message.partition() or 0, message.key(), message.value(), headers
            )
            if entry.size_bytes > self._policies.policies.limits.max_message_bytes + SPARE_BYTES:
                text = "An unread record on %s is left out, since it inflates to %s bytes."
                log.warning(text, entry.topic, f"{entry.size_bytes:,}", extra={"event": "record_left_out"})
            elif isinstance(record := self._decoded(entry), Signal):
                yield _moved_signal(entry, record, message.timestamp()[1])
            elif not isinstance(record, Request | Handover):
                yield entry

    def _decoded(self, entry: Unread) -> object:
        with suppress(Unreadable):
            expected = (Enqueue, EnqueueMany, Request, Handover, Signal)
            return self._namespace.codec.decode(entry.value, expected, entry.headers)
        return None


def _unsigned(headers: Headers) -> list[tuple[str, bytes | None]]:
    """In the new namespace, the sender's shard and step would mean another."""
    return [header for header in headers if header[0] != SENDER_HEADER]


def _moved_signal(entry: Unread, signal: Signal, at: int) -> Unread:
    """Keeps a signal ahead of its timeout: it has its time, and a key that takes it straight to its shard.

    A reply could reach nobody, and would have it rejected in a namespace of another name.
    """
    headers = {APPENDED_HEADER: str(at).encode(), **dict(entry.headers)}
    headers.pop(SCHEMA_HEADER, None)
    value = Codec().encode(replace(signal, reply_to=None))
    return replace(entry, key=signal.queue.encode(), value=value, headers=list(headers.items()))
