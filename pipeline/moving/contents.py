"""Sums up the entries of an export file: for its reader, and for what all new shards must start from."""

from collections import Counter
from dataclasses import dataclass, field
from typing import get_args

from msgspec import msgpack
from msgspec.structs import astuple

from pipeline.audit.stored_journals import decode_job_entry
from pipeline.moving.file import Entry, Told, Unread
from pipeline.moving.record_kinds import MOVES, kind_of
from pipeline_state.model.features import Feature
from pipeline_state.records.bookkeeping import Counters, Grant, Queue
from pipeline_state.records.facts import Fact
from pipeline_state.records.jobs import Job
from pipeline_state.store import keys

decode_fact = msgpack.Decoder(Fact).decode


class NewerRecords(ValueError):
    """Names something that a newer release stored, and that this one cannot move."""


@dataclass
class Contents:
    queues: list[Queue] = field(default_factory=list)
    counters: Counters = field(default_factory=Counters)  # the highest of any shard
    policies: bytes | None = None  # the record of those that the shards had adopted
    completed: Counter[str] = field(default_factory=Counter)  # by queue: such jobs, and their receipts
    features: set[str] = field(default_factory=set)  # of any shard
    entries: int = 0
    jobs: int = 0
    held_jobs: int = 0  # of those: a worker had them
    schedules: int = 0
    unread_records: int = 0
    largest_bytes: int = 0  # of any entry

    def add(self, entry: Entry) -> None:
        """Raises `NewerRecords` or `DecodeError` for an entry that this release does not understand."""
        self.entries += 1
        self.largest_bytes = max(self.largest_bytes, entry.size_bytes)
        if isinstance(entry, Told):
            decode_fact(entry.fact)
            return
        if isinstance(entry, Unread):
            self.unread_records += 1
            return
        if (kind := kind_of(entry.key)) not in MOVES:
            raise NewerRecords(f"a record with the key {entry.key!r:.80}")
        match kind:
            case keys.JOBS:
                job = decode_job_entry(entry.value)
                self.jobs += isinstance(job, Job)
                if job.state == "completed":
                    self.completed[job.queue] += 1
            case keys.GRANTS:
                tokens = msgpack.decode(entry.value, type=Grant).tokens.values()
                self.held_jobs += sum(not token.lingering for token in tokens)
            case keys.QUEUES:
                self.queues.append(msgpack.decode(entry.value, type=Queue))
            case keys.COUNTERS:
                pairs = zip(
                    astuple(self.counters), astuple(msgpack.decode(entry.value, type=Counters)), strict=True
                )
                self.counters = Counters(*map(max, pairs))
            case keys.POLICIES:
                self.policies = entry.value
            case keys.FEATURES:
                self.features.update(msgpack.decode(entry.value, type=list[str]))
                if unknown := self.features - set(get_args(Feature)):
                    raise NewerRecords(f"the feature {min(unknown)!r:.80}")
            case keys.SCHEDULES | keys.RUN_TIME_SCHEDULES:
                self.schedules += 1

    def figures(self) -> dict[str, int]:
        return {
            "queues": len(self.queues),
            "jobs": self.jobs,
            "held_jobs": self.held_jobs,
            "schedules": self.schedules,
            "unread_records": self.unread_records,
        }
