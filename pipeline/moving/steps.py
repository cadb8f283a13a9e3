"""Turns an export file into what each shard of the new namespace must write. It does no I/O on Kafka."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from msgspec import json, msgpack
from msgspec.structs import replace

from pipeline.audit.imported import imported_job_fact, imported_queue_facts, imported_schedule_facts
from pipeline.audit.stored_journals import decode_job_entry
from pipeline.kafka.config_records import read_policies
from pipeline.moving.contents import Contents, decode_fact
from pipeline.moving.file import ExportFile, Stored, Told, Unread
from pipeline.moving.record_kinds import MOVES, kind_of, queue_in
from pipeline.processor.outgoing import Outgoing
from pipeline.wire.topics import Topics, home_shard
from pipeline_state.model.workers import UNASSIGNED
from pipeline_state.policies.resolved import ResolvedPolicies
from pipeline_state.records.bookkeeping import Grant
from pipeline_state.records.facts import Fact
from pipeline_state.records.jobs import Job
from pipeline_state.records.policies import Policies
from pipeline_state.records.schedules import Schedule
from pipeline_state.store import keys
from pipeline_state.store.disk import Change


@dataclass
class Step:
    """The records of one transaction, by shard."""

    state: defaultdict[int, list[Change]] = field(default_factory=lambda: defaultdict(list))
    facts: defaultdict[int, list[Fact]] = field(default_factory=lambda: defaultdict(list))
    input: defaultdict[int, list[Outgoing]] = field(default_factory=lambda: defaultdict(list))
    entries: int = 0  # of the file


class Steps:
    """Yields the same steps whenever it is given the same file and shard count."""

    def __init__(self, file: ExportFile, contents: Contents, topics: Topics, shards: int) -> None:
        self._file, self._contents, self._topics, self._shards = file, contents, topics, shards
        self._at = file.header.exported_at
        self._policies = ResolvedPolicies(read_policies(file.header.policies))
        self._counters = replace(contents.counters)

    def __iter__(self) -> Iterator[Step]:
        yield self._policies_and_queues()
        for chunk in self._file.chunks():
            step = Step(entries=len(chunk))
            for entry in chunk:
                if isinstance(entry, Unread):
                    self._add_input(step, entry)
                elif isinstance(entry, Told):
                    fact = decode_fact(entry.fact)
                    step.facts[home_shard(fact.queue or "", self._shards)].append(fact)
                elif MOVES[kind_of(entry.key)] != "merged":
                    self._add_stored(step, entry)
            yield step
        features = sorted(self._contents.features)
        yield self._on_every_shard(
            # Arrivals and tokens go on from the highest, so that age and fencing keep their meaning.
            (keys.COUNTERS, msgpack.encode(self._counters)),
            (keys.FEATURES, msgpack.encode(features) if features else None),
            (keys.IMPORT, None),
        )

    def mark(self) -> Step:
        """The step before all others, which the last undoes. Its feature keeps older releases out."""
        return self._on_every_shard(
            (keys.IMPORT, self._file.digest), (keys.FEATURES, msgpack.encode(["an unfinished import"]))
        )

    def _on_every_shard(self, *changes: Change) -> Step:
        return Step(defaultdict(list, {shard: list(changes) for shard in range(self._shards)}))

    def _policies_and_queues(self) -> Step:
        step, contents = Step(), self._contents
        if contents.policies is not None:
            step = self._on_every_shard((keys.POLICIES, contents.policies))
            detail = json.encode(msgpack.decode(contents.policies, type=Policies)).decode()
            for shard in range(self._shards):
                step.facts[shard].append(Fact("policies_adopted", self._at, detail=detail))
        for queue in contents.queues:
            facts = imported_queue_facts(queue, contents.completed[queue.name], self._at)
            step.facts[home_shard(queue.name, self._shards)] += facts
        return step

    def _add_stored(self, step: Step, entry: Stored) -> None:
        key, value = entry.key, entry.value
        if key.startswith(keys.GRANTS):
            grant = self._lapsed(msgpack.decode(value, type=Grant))
            queue, key, value = grant.queue, keys.grant(grant.first_token), msgpack.encode(grant)
        elif key.startswith((keys.SCHEDULES, keys.RUN_TIME_SCHEDULES)):
            queue = (schedule := msgpack.decode(value, type=Schedule)).queue
            is_public = self._policies.for_queue(queue).history_payloads
            facts = imported_schedule_facts(schedule, self._at, is_public=is_public)
            step.facts[home_shard(queue, self._shards)] += facts
        elif MOVES[kind_of(key)] == "by_name":
            step.state[home_shard(key[1:].decode(), self._shards)].append((key, value))
            return
        else:
            queue = queue_in(key)
        shard = home_shard(queue, self._shards)
        if key.startswith(keys.JOBS) and (job := decode_job_entry(value)).state is not None:
            if isinstance(job, Job) and job.in_delay_topic:  # its wake-up stays behind
                value = msgpack.encode(replace(job, in_delay_topic=False))
            if entry.payload is not None:
                step.state[shard].append((keys.payload(queue, job.id), entry.payload))
                job = replace(job, payload=msgpack.decode(entry.payload, type=bytes))
            is_public = self._policies.for_queue(queue).history_payloads
            step.facts[shard].append(imported_job_fact(job, self._at, is_public=is_public))
        step.state[shard].append((key, value))

    def _lapsed(self, grant: Grant) -> Grant:
        """Its tokens, numbered anew and held by nobody. The shard takes their jobs back at no cost."""
        first = self._counters.token + 1
        self._counters.token += len(grant.tokens)
        tokens = dict(enumerate(grant.tokens.values(), first))
        return replace(grant, first_token=first, worker=f"{UNASSIGNED}{first}", lease_ms=0, tokens=tokens)

    def _add_input(self, step: Step, entry: Unread) -> None:
        """A record that has its queue's name as its key goes straight home. Any other is forwarded there."""
        key = entry.key and entry.key.decode(errors="replace")
        shard = home_shard(key, self._shards) if key else entry.partition % self._shards
        step.input[shard].append(
            (getattr(self._topics, entry.topic), entry.value, entry.key, shard, entry.headers)
        )
