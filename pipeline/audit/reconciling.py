"""Applies one shard's facts, and says how a copy of its stored records differs from the result."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from msgspec import DecodeError, Struct, json, msgpack
from msgspec.structs import replace

from pipeline.audit.imported import BLANK_JOB, DELIVERY_FIELDS, counts_at_creation, without_texts
from pipeline.audit.journal_checks import Unequal, check_journal, check_owner
from pipeline.audit.journals import ReplayedJournals
from pipeline.audit.log import CLOCK_SLACK_MS
from pipeline.audit.replayed_schedules import ReplayedSchedules
from pipeline.audit.replaying import Replayed, ReplayedJobs, decode_replayed, key_of
from pipeline.audit.scratch import Scratch
from pipeline.audit.stored_journals import decode_job_entry
from pipeline.kafka.config_records import read_policies
from pipeline_state.records.bookkeeping import Queue
from pipeline_state.records.facts import Fact
from pipeline_state.records.jobs import Job, Receipt
from pipeline_state.records.lifecycle import JOURNAL_FACTS, STATES
from pipeline_state.records.policies import Policies
from pipeline_state.records.schedules import Schedule
from pipeline_state.store import keys

_JOB_FIELDS = tuple(name for name in Job.__struct_fields__ if name not in DELIVERY_FIELDS)
_RECEIPT_FIELDS = tuple(name for name in Receipt.__struct_fields__ if name in _JOB_FIELDS)
_IN_EVERY_FACT = ("queue", "id", "type", "state", "sequence")
_TEXTS = ("result", "reason", "progress")
_NO_DELIVERY = {name: getattr(BLANK_JOB, name) for name in DELIVERY_FIELDS}
_LONGEST_VALUE = 200

_FLAGS = {
    "queue_created": {"paused": False, "closing": False},
    "queue_paused": {"paused": True},
    "queue_resumed": {"paused": False},
    "queue_closing": {"closing": True},
}


class Difference(Struct, frozen=True, kw_only=True):
    """Where history and state disagree, or history with itself. `history` and `stored` are cut short."""

    shard: int
    queue: str | None = None
    job_id: str | None = None
    field: str | None = None
    history: str | None = None
    stored: str | None = None
    message: str

    def __str__(self) -> str:
        if self.job_id is not None:
            return f"job {self.job_id} in queue {self.queue}: {self.message}"
        return f"{f'shard {self.shard}' if self.queue is None else f'queue {self.queue}'}: {self.message}"


def compare(shard: int, replayed: Replayed, stored: Job | Receipt) -> Iterator[Difference]:
    """The fields in which they differ. A stored job must come with its payload."""
    job, fields = replayed.job, _JOB_FIELDS
    if isinstance(stored, Receipt):
        job, fields = replace(job, errors=job.errors[-1:]), _RECEIPT_FIELDS
    elif _is_same(job, replace(stored, **_NO_DELIVERY)):
        return
    if replayed.redacted:
        job = replace(job, errors=without_texts(job.errors))
        stored = replace(stored, errors=without_texts(stored.errors))
    for name in fields:
        is_unknown = replayed.partial and name not in _IN_EVERY_FACT
        is_hidden = replayed.lacks_payload if name == "payload" else replayed.redacted and name in _TEXTS
        if is_unknown or is_hidden:
            continue
        if not _is_same(getattr(job, name), getattr(stored, name)):
            yield unequal(shard, job.queue, job.id, name, getattr(job, name), getattr(stored, name))


def unequal(
    shard: int, queue: str | None, job_id: str | None, field: str, replayed: object, stored: object
) -> Difference:
    history, state = _excerpts(_text(replayed), _text(stored))
    message = f"{field} is {history} by history, but {state} in the state"
    return Difference(
        shard=shard, queue=queue, job_id=job_id, field=field, history=history, stored=state, message=message
    )


def _is_same(one: object, other: object) -> bool:
    """Compares them as bytes, since to Python 1, 1.0 and True are equal."""
    return msgpack.encode(one) == msgpack.encode(other)


def _text(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return "unset" if value is None else value if isinstance(value, str) else json.encode(value).decode()


def _excerpts(one: str, other: str) -> tuple[str, str]:
    """Cuts long values around the first place where they differ."""
    pairs = enumerate(zip(one, other, strict=False))
    first = next((index for index, (left, right) in pairs if left != right), min(len(one), len(other)))
    start = 0 if first < _LONGEST_VALUE else first - _LONGEST_VALUE // 2
    stop = start + _LONGEST_VALUE

    def cut(text: str) -> str:
        return "…" * bool(start) + text[start:stop] + "…" * (len(text) > stop)

    return cut(one), cut(other)


@dataclass
class Totals:
    shards: int = 0
    facts: int = 0
    jobs: int = 0  # stored ones, and the receipts of removed ones, that were compared
    partial_jobs: int = 0  # of those: their beginning has aged out, so only their state was compared
    redacted_jobs: int = 0  # of those: payload, result and error texts were not compared
    older_jobs: int = 0  # not compared, since all of their facts have aged out


class Reconciler:
    def __init__(
        self, shard: int, stored: Scratch, totals: Totals, stack: ExitStack, *, has_aged: bool
    ) -> None:
        """Its own working files last until `stack` closes."""
        self._shard, self._stored, self._totals, self._has_aged = shard, stored, totals, has_aged
        self._jobs = ReplayedJobs(stack.enter_context(Scratch()), has_aged=has_aged)
        self._removed = stack.enter_context(Scratch())
        self._queues = _ReplayedQueues(shard, has_aged=has_aged)
        self._schedules = ReplayedSchedules(stack.enter_context(Scratch()), has_aged=has_aged)
        self._journals = ReplayedJournals(stack.enter_context(Scratch()), keeps_endings=True)
        self._is_forgotten = False
        # A job that came after either of these must have its beginning in history.
        self._first_at: int | None = None
        self._first_arrival: int | None = None

    def apply(self, fact: Fact) -> Iterator[Difference]:
        self._totals.facts += 1
        if self._first_at is None:
            self._first_at = fact.at
        if self._first_arrival is None:
            self._first_arrival = fact.arrival
        if fact.sequence is None:
            self._queues.apply(fact)
            self._schedules.apply(fact)
            if fact.fact in JOURNAL_FACTS and self._stored.get(key_of(fact)) is not None:
                self._journals.apply(key_of(fact), fact)
            return
        replayed, flaw = self._jobs.apply(fact)
        if flaw is not None:
            yield Difference(shard=self._shard, queue=fact.queue, job_id=fact.job_id, message=flaw)
        if replayed is not None and replayed.removed:
            self._queues.count(replayed)
            key = keys.job(replayed.job.queue, replayed.job.id)
            if self._stored.get(key) is not None:  # most have left nothing to compare
                self._removed.put(key, msgpack.encode(replayed))
                self._journals.forget(key)

    def forget_history(self) -> None:
        """Disregards the facts that were applied, which proved later than the stored records."""
        self._is_forgotten = True

    def compare(self) -> Iterator[Difference]:
        queues: dict[str, Queue] = {}
        policies = Policies()
        for key, value in self._stored.items():
            try:
                if key.startswith(keys.JOBS):
                    yield from self._compare_entry(key, stored := decode_job_entry(value))
                    if isinstance(stored, Job):
                        yield from self._compare_journal(key, stored)
                elif key.startswith((keys.JOURNALS, keys.JOURNAL_ENTRIES)):
                    if problem := check_owner(key, self._stored):
                        yield Difference(shard=self._shard, message=problem)
                elif key.startswith(keys.QUEUES):
                    queue = msgpack.decode(value, type=Queue)
                    queues[queue.name] = queue
                elif key.startswith(keys.RUN_TIME_SCHEDULES) and not self._is_forgotten:
                    schedule = msgpack.decode(value, type=Schedule)
                    yield from map(self._about_schedule, self._schedules.compare(key, schedule))
                elif key == keys.POLICIES:
                    policies = msgpack.decode(value, type=Policies)
            except (DecodeError, UnicodeDecodeError) as error:
                yield Difference(shard=self._shard, message=f"the stored {key!r:.300} is unreadable: {error}")
        if self._is_forgotten:
            return
        for key, replayed in self._jobs.items():
            self._queues.count(replayed)
            if self._stored.get(key) is None:
                yield self._about(replayed.job, f"it is {replayed.job.state} by history, but is not stored")
        yield from self._queues.compare(queues, policies)
        yield from map(self._about_schedule, self._schedules.missing_from(self._stored))

    def _compare_entry(self, key: bytes, stored: Job | Receipt) -> Iterator[Difference]:
        replayed = None if self._is_forgotten else self._replayed(key)
        if isinstance(stored, Receipt) and replayed is not None and not replayed.removed:
            yield self._about(stored, f"it is {replayed.job.state} by history, but only a receipt is stored")
        elif stored.state is None:
            return  # the receipt of an id that never became a job
        elif replayed is None and self._is_older_than_history(stored):
            self._totals.older_jobs += 1
        elif replayed is None:
            yield self._about(stored, f"it is stored as {stored.state}, but history has no fact of it")
        elif isinstance(stored, Job) and replayed.removed:
            message = f"it is {replayed.job.state} and removed by history, but is stored as {stored.state}"
            yield self._about(stored, message)
        else:
            yield from self._compare_job(replayed, stored)

    def _compare_job(self, replayed: Replayed, stored: Job | Receipt) -> Iterator[Difference]:
        self._totals.jobs += 1
        self._totals.partial_jobs += replayed.partial
        self._totals.redacted_jobs += replayed.redacted
        if self._has_aged and not replayed.job.arrival and not self._is_older_than_history(stored):
            yield self._about(stored, "its first fact is missing, although older ones remain")
        if isinstance(stored, Job) and stored.payload_apart:
            value = self._stored.get(keys.payload(stored.queue, stored.id))
            stored = replace(stored, payload=value and msgpack.decode(value, type=bytes))
        yield from compare(self._shard, replayed, stored)

    def _compare_journal(self, key: bytes, job: Job) -> Iterator[Difference]:
        if job.journal is None and not self._journals.has(key):
            return
        replayed = None if self._is_forgotten else self._jobs.get(key)
        is_whole = replayed is not None and not replayed.partial
        if self._is_forgotten:
            self._journals.forget(key)
        for problem in check_journal(job, self._stored, self._journals, is_whole=is_whole):
            if isinstance(problem, str):
                yield self._about(job, problem)
            else:
                yield unequal(self._shard, job.queue, job.id, *problem)

    def _replayed(self, key: bytes) -> Replayed | None:
        return self._jobs.get(key) or self._removed.read(key, decode_replayed)

    def _is_older_than_history(self, stored: Job | Receipt) -> bool:
        if self._is_forgotten or not self._has_aged:
            return self._is_forgotten
        if isinstance(stored, Job) and stored.arrival >= (self._first_arrival or stored.arrival + 1):
            return False
        return self._first_at is None or (stored.enqueued_at or 0) <= self._first_at + CLOCK_SLACK_MS

    def _about_schedule(self, problem: Unequal) -> Difference:
        return unequal(self._shard, None, None, *problem)

    def _about(self, job: Job | Receipt, message: str) -> Difference:
        return Difference(shard=self._shard, queue=job.queue, job_id=job.id, message=message)


class _ReplayedQueues:
    """What one shard's facts say of its queues and its policies."""

    def __init__(self, shard: int, *, has_aged: bool) -> None:
        self._shard, self._has_aged = shard, has_aged
        self._flags: defaultdict[str, dict[str, bool]] = defaultdict(dict)
        # Only for queues whose creation was seen, since history then has all of their jobs.
        self._counts: dict[str, Counter[str]] = {}
        self._policies: str | None = None

    def apply(self, fact: Fact) -> None:
        """Applies a fact that changes no job."""
        queue = fact.queue or ""
        if fact.fact == "policies_adopted":
            self._policies = fact.detail
        elif fact.fact == "queue_deleted":
            self._flags.pop(queue, None)
            self._counts.pop(queue, None)
        elif fact.fact in _FLAGS:
            self._flags[queue] |= _FLAGS[fact.fact]
            if fact.fact == "queue_created":
                self._counts[queue] = Counter(counts_at_creation(fact))

    def count(self, replayed: Replayed) -> None:
        """Counts a job, once: when it is removed, or at the end. Completed jobs count for ever."""
        job = replayed.job
        if job.queue in self._counts and (job.state == "completed" or not replayed.removed):
            self._counts[job.queue][job.state] += 1

    def compare(self, queues: dict[str, Queue], policies: Policies) -> Iterator[Difference]:
        for name in sorted(self._flags.keys() | queues.keys()):
            if name not in queues:
                yield Difference(shard=self._shard, queue=name, message="it is in history, but not stored")
            elif name not in self._counts and not self._has_aged:
                yield Difference(shard=self._shard, queue=name, message="history lacks its creation")
            else:
                yield from self._compare_queue(queues[name])
        if self._policies is not None or not self._has_aged:
            try:
                adopted: object = read_policies((self._policies or "{}").encode())
            except DecodeError:
                adopted = self._policies
            if adopted != policies:
                yield unequal(self._shard, None, None, "policies", adopted, json.encode(policies))

    def _compare_queue(self, queue: Queue) -> Iterator[Difference]:
        pairs: dict[str, tuple[object, object]] = {
            flag: (value, getattr(queue, flag)) for flag, value in self._flags[queue.name].items()
        }
        if (counts := self._counts.get(queue.name)) is not None:
            pairs |= {f"the {state} count": (counts[state], queue.counts.get(state)) for state in STATES}
        for field, (replayed, stored) in pairs.items():
            if replayed != stored:
                yield unequal(self._shard, queue.name, None, field, replayed, stored)
