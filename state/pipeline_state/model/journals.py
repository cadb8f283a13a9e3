"""Finds and saves flows' journals: their entries, and the signals that no wait has yet received."""

from collections.abc import Iterable, Iterator
from hashlib import blake2b

from msgspec.msgpack import Decoder
from msgspec.structs import replace

from pipeline_state.model.state import State
from pipeline_state.records.commands import Enqueue, Signal
from pipeline_state.records.flows import MAX_ENTRIES, MAX_UNREAD_SIGNALS, Ending, Entry
from pipeline_state.records.jobs import Ancestor, Job, Parent
from pipeline_state.records.journals import Journal, Signals, StoredEnding, StoredEntry, UnreadSignal
from pipeline_state.records.lifecycle import BrokenInvariant
from pipeline_state.store import keys

decode_jobs = Decoder(list[Enqueue]).decode

LARGE_GROUP = 1_000  # its endings stay on disk, or they would push its children out of memory

_JOURNAL = Decoder(Journal)
_ENTRY = Decoder(StoredEntry)
_ENDING = Decoder(StoredEnding)
_PART = Decoder(bytes)
_SIGNALS = Decoder(Signals)
_SIGNAL_VALUE = Decoder(bytes)
_NO_SIGNALS = Signals()
_OVERHEAD_BYTES = 64
_MOST_SEEN = MAX_ENTRIES + MAX_UNREAD_SIGNALS  # as many as a flow can accept, unless it is retried


def journal_at(state: State, queue: str, number: int) -> Journal | None:
    return state.store.get(keys.journal(queue, number), _JOURNAL)


def journal_of(state: State, job: Job) -> Journal | None:
    return None if job.journal is None else journal_at(state, job.queue, job.journal)


def current(state: State, journal: Journal) -> Journal:
    """The journal as it now stands."""
    return journal_at(state, journal.queue, journal.number) or journal


def open_journal(state: State, job: Job) -> Journal:
    """The job's journal, which is made if it has none."""
    if (journal := journal_of(state, job)) is not None:
        return journal
    state.features.use("flows")
    above = () if job.parent is None else job.parent.ancestors
    ancestors = (*above, Ancestor(job.queue, job.id, job.key))
    journal = Journal(state.next_arrival(), ancestors, job.type, has_rolled_back=job.ending is not None)
    state.save(job, replace(job, journal=journal.number))
    state.save_indexed(keys.journal(job.queue, journal.number), None, journal)
    return journal


def amend(state: State, journal: Journal, **changes: object) -> None:
    """Changes fields of the journal as it now stands."""
    old = current(state, journal)
    if (new := replace(old, **changes)) != old:
        state.save_indexed(keys.journal(old.queue, old.number), old, new)


def leave_on_disk(state: State, journal: Journal, entries: Iterable[Entry]) -> None:
    """Keeps a flow, its journal and these entries out of memory, where they would push out busy jobs."""
    queue, number = journal.queue, journal.number
    of_entries = [keys.journal_entry(queue, number, entry.name) for entry in entries]
    state.store.leave_on_disk((keys.job(queue, journal.job_id), keys.journal(queue, number), *of_entries))


def has_entries(state: State, job: Job) -> bool:
    """Whether the job is a flow that has begun."""
    return (journal := journal_of(state, job)) is not None and journal.entries > 0


def has_open_children(state: State, job: Job) -> bool:
    return (journal := journal_of(state, job)) is not None and journal.open_children > 0


def has_failed_rollback(state: State, job: Job) -> bool:
    return (journal := journal_of(state, job)) is not None and journal.has_failed_rollback


def entry_of(state: State, journal: Journal, name: str) -> StoredEntry | None:
    return state.store.get(keys.journal_entry(journal.queue, journal.number, name), _ENTRY)


def entries_from(state: State, journal: Journal, name: str | None) -> Iterator[StoredEntry]:
    """The named entry and all before it, the newest first."""
    while name is not None and (stored := entry_of(state, journal, name)) is not None:
        yield stored
        name = stored.previous


def save_entry(state: State, journal: Journal, new: StoredEntry, added_bytes: int = 0) -> None:
    """Stores an entry, and keeps the journal's counts. `added_bytes` is what its members have gained."""
    name = new.entry.name
    old, journal = entry_of(state, journal, name), current(state, journal)
    state.save_indexed(keys.journal_entry(journal.queue, journal.number, name), old, new)
    amend(
        state,
        journal,
        last=journal.last if old else name,
        entries=journal.entries + (old is None),
        size_bytes=journal.size_bytes + added_bytes + size_of(new.entry) - (size_of(old.entry) if old else 0),
        open_children=journal.open_children + new.has_open_members - bool(old and old.has_open_members),
    )


def size_of(entry: Entry) -> int:
    """What an entry counts for, without its members."""
    return _OVERHEAD_BYTES + len(entry.name) + len(entry.result or b"")


def size_of_ending(ending: Ending) -> int:
    size_bytes = _OVERHEAD_BYTES + len(ending.job_id) + len(ending.result or b"")
    if ending.state != "completed":
        texts = (ending.reason, ending.error and ending.error.message, ending.rejection)
        size_bytes += sum(len(str(text).encode()) for text in texts if text)
    return size_bytes + len(ending.queue or "") + len(ending.type or "")


class Members:
    """The stored jobs and endings of one entry's members."""

    def __init__(self, state: State, journal: Journal, stored: StoredEntry) -> None:
        self.parent = Parent(journal.ancestors, journal.number, stored.entry.name, stored.generation)
        self._store = state.store
        self._parts = keys.parts(journal.queue, journal.number, stored.entry.name)
        self._endings = keys.endings(journal.queue, journal.number, stored.entry.name)
        self._is_large = stored.entry.members > LARGE_GROUP

    def part(self, first: int) -> bytes:
        if (jobs := self._store.get(self._parts + first.to_bytes(4), _PART)) is None:
            raise BrokenInvariant(f"{self.parent} lacks the part that begins at {first}")
        return jobs

    def put_part(self, first: int, jobs: bytes | None) -> None:
        self._store.put(self._parts + first.to_bytes(4), jobs)

    def ending(self, index: int) -> StoredEnding | None:
        read = self._store.peek if self._is_large else self._store.get
        return read(self._endings + index.to_bytes(4), _ENDING)

    def read_ahead(self, indexes: Iterable[int]) -> None:
        """Makes it cheaper to ask for these members' endings next."""
        self._store.read_ahead(self._endings + index.to_bytes(4) for index in indexes)

    def put_ending(self, index: int, ending: Ending | None) -> None:
        key = self._endings + index.to_bytes(4)
        self._store.put(key, None if ending is None else StoredEnding(ending, self.parent.generation))
        if self._is_large:
            self._store.leave_on_disk((key,))

    def is_settled(self, index: int) -> bool:
        """A failure from before the last retry no longer counts."""
        stored = self.ending(index)
        return stored is not None and (
            stored.generation == self.parent.generation or stored.ending.state == "completed"
        )


def signals_of(state: State, journal: Journal) -> Signals:
    return state.store.get(_signals_key(journal), _SIGNALS) or _NO_SIGNALS


def has_accepted(state: State, journal: Journal, signal: Signal) -> bool:
    return signal.id is not None and _digest(signal.id) in signals_of(state, journal).seen


def keep_signal(state: State, journal: Journal, signal: Signal, at: int) -> None:
    signals, unread = signals_of(state, journal), UnreadSignal(signal.event, at, state.next_arrival())
    seen = signals.seen if signal.id is None else (*signals.seen, _digest(signal.id))[-_MOST_SEEN:]
    state.store.put(_signals_key(journal), Signals((*signals.unread, unread), seen))
    state.store.put(_signals_key(journal, unread), signal.payload or b"null")


def take_signal(state: State, journal: Journal, entry: Entry) -> bytes | None:
    """Takes out the value of the oldest signal for a wait's event, if that was sent in time."""
    signals = signals_of(state, journal)
    oldest = next((one for one in signals.unread if one.event == entry.event), None)
    if oldest is None or (entry.until is not None and oldest.at > entry.until):
        return None
    value = state.store.get(_signals_key(journal, oldest), _SIGNAL_VALUE)
    state.store.put(_signals_key(journal, oldest), None)
    others = tuple(one for one in signals.unread if one != oldest)
    state.store.put(_signals_key(journal), replace(signals, unread=others))
    return value


def drop_signals(state: State, journal: Journal) -> None:
    if (signals := signals_of(state, journal)) is not _NO_SIGNALS:
        for unread in (*signals.unread, None):
            state.store.put(_signals_key(journal, unread), None)


def _signals_key(journal: Journal, unread: UnreadSignal | None = None) -> bytes:
    key = keys.signals(journal.queue, journal.number)
    return key if unread is None else key + unread.number.to_bytes(8)


def _digest(signal_id: str) -> bytes:
    return blake2b(signal_id.encode(), digest_size=12).digest()
