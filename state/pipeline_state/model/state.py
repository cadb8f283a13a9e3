"""Everything that a shard knows, by name."""

from collections.abc import Iterable

from msgspec.msgpack import Decoder
from msgspec.structs import replace

from pipeline_state.model.features import Features
from pipeline_state.model.timetable import Timetable
from pipeline_state.model.workers import Crews
from pipeline_state.policies.resolved import ResolvedPolicies
from pipeline_state.records.bookkeeping import Claim, Counters, Queue, SetAsideNote
from pipeline_state.records.jobs import Job, Receipt
from pipeline_state.records.lifecycle import BrokenInvariant
from pipeline_state.records.policies import Policies
from pipeline_state.store import keys
from pipeline_state.store.disk import Disk
from pipeline_state.store.indexes import Indexed, entries_of, groups_with_heads, place_of, positions_of
from pipeline_state.store.store import Store

# A larger payload is a record of its own, so that a retry does not write it again.
INLINE_PAYLOAD_BYTES = 1024

_ENTRY: Decoder[Job | Receipt] = Decoder(Job | Receipt)
_CLAIM = Decoder(Claim)
_PAYLOAD = Decoder(bytes)


class State:
    def __init__(self, disk: Disk) -> None:
        self.store = store = Store(disk)
        self.features = Features(store)
        self.counters = store.get(keys.COUNTERS, Decoder(Counters)) or Counters()
        self.policies = ResolvedPolicies(store.get(keys.POLICIES, Decoder(Policies)) or Policies())
        self.queues = {queue.name: queue for _, queue in store.committed(keys.QUEUES, Decoder(Queue))}
        self.crews = Crews(store)
        self.timetable = Timetable(store, self.features)

    def entry(self, queue: str, job_id: str) -> Job | Receipt | None:
        return self.store.get(keys.job(queue, job_id), _ENTRY)

    def entry_at(self, key: bytes) -> Job | Receipt | None:
        return self.store.get(key, _ENTRY)

    def job(self, queue: str, job_id: str) -> Job | None:
        entry = self.store.get(keys.job(queue, job_id), _ENTRY)
        return entry if isinstance(entry, Job) else None

    def known_job(self, queue: str, job_id: str) -> Job:
        """A job that an index or a token names, and that must therefore exist."""
        entry = self.store.get(keys.job(queue, job_id), _ENTRY)
        if not isinstance(entry, Job):
            raise BrokenInvariant(f"queue {queue!r} refers to job {job_id!r}, which it does not have")
        return entry

    def read_ahead(self, queue: str, job_ids: Iterable[str]) -> None:
        """Makes it cheaper to ask for these ids next."""
        prefix = keys.job(queue, "")
        self.store.read_ahead(prefix + job_id.encode() for job_id in job_ids)

    def payload(self, job: Job) -> bytes | None:
        return self.store.get(keys.payload(job.queue, job.id), _PAYLOAD) if job.payload_apart else job.payload

    def claim(self, key: bytes) -> Claim | None:
        return self.store.get(key, _CLAIM)

    def set_aside_notes(self) -> list[SetAsideNote]:
        return self.store.get(keys.SET_ASIDE, Decoder(list[SetAsideNote])) or []

    def next_arrival(self, count: int = 1) -> int:
        """Gives out `count` arrival numbers, and returns the last."""
        self.counters.arrival += count
        self.store.put(keys.COUNTERS, self.counters)
        return self.counters.arrival

    def save(self, old: Job | Receipt | None, new: Job | Receipt) -> None:
        """Replaces what an id stands for, and keeps its index entries and its payload in step."""
        if type(old) is Job and old.payload_apart and not (type(new) is Job and new.payload_apart):
            self.store.put(keys.payload(old.queue, old.id), None)
        if (
            type(new) is Job
            and new.payload
            and (new.payload_apart or len(new.payload) > INLINE_PAYLOAD_BYTES)
        ):
            self.store.put(keys.payload(new.queue, new.id), new.payload)
            new = replace(new, payload=None, payload_apart=True)
        self.save_indexed(keys.job(new.queue, new.id), old, new)

    def add_many(self, jobs: list[Job]) -> None:
        """Does what `save` would for new jobs of one lane, with small payloads and no other index entry."""
        self.store.put_all(zip(_keys_of(jobs), jobs, strict=True))
        self.store.add_entries(place_of(jobs[0])[0], positions_of(jobs))

    def remove_many(self, jobs: list[Job], receipts: list[Receipt]) -> None:
        """Does what `save` would to put receipts that end together in the place of such jobs."""
        stored_under, until = _keys_of(jobs), receipts[0].until.to_bytes(8)
        self.store.put_all(zip(stored_under, receipts, strict=True))
        self.store.remove_entries(place_of(jobs[0])[0], positions_of(jobs))
        self.store.add_entries(keys.TIMERS, [until + key for key in stored_under])

    def forget(self, old: Job | Receipt) -> None:
        if isinstance(old, Job) and old.payload_apart:
            self.store.put(keys.payload(old.queue, old.id), None)
        self.save_indexed(keys.job(old.queue, old.id), old, None)

    def is_lone_receipt(self, key: bytes) -> bool:
        """Whether the key has a receipt that points to no other job."""
        entry = self.store.peek(key, _ENTRY) if key.startswith(keys.JOBS) else None
        return type(entry) is Receipt and entry.joined_id is None

    def forget_receipts(self, timers: list[bytes]) -> None:
        """Does what `forget` would for the receipts that have these positions among the timers."""
        self.store.put_all([(position[8:], None) for position in timers])
        self.store.remove_entries(keys.TIMERS, timers)

    def save_claim(self, key: bytes, claim: Claim | None) -> None:
        self.save_indexed(key, self.claim(key), claim)

    def save_queue(self, queue: Queue) -> None:
        self.queues[queue.name] = queue
        self.store.put(keys.queue(queue.name), queue)

    def forget_queue(self, name: str) -> None:
        del self.queues[name]
        self.store.drop_heads(groups_with_heads(name))
        self.crews.drop_empty()
        self.store.put(keys.queue(name), None)
        keys.clear_caches()

    def save_indexed(self, key: bytes, old: Indexed | None, new: Indexed | None) -> None:
        self.store.put(key, new)
        self.store.reindex([] if old is None else entries_of(key, old), entries_of(key, new))


def _keys_of(jobs: list[Job]) -> list[bytes]:
    prefix = keys.job(jobs[0].queue, "")
    return [prefix + job.id.encode() for job in jobs]
