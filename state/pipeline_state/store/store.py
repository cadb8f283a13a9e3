"""A disk, plus the changes of the step in progress. Reads see both; the disk sees only `flush`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from heapq import merge
from itertools import chain
from typing import Any, TypeVar

from msgspec.msgpack import Decoder, Encoder

from pipeline_state.records.jobs import Receipt
from pipeline_state.records.schedules import Schedule, ScheduleAddress
from pipeline_state.store.disk import Change, Disk
from pipeline_state.store.head import Head
from pipeline_state.store.indexes import Entry
from pipeline_state.store.keys import end_of

T = TypeVar("T")

# A job is soon read again: for its offer, and for its outcome. Two generations of this size stay decoded.
RECENT_BYTES = 6 * 2**20
_RECORD_OVERHEAD_BYTES = 384  # of its objects and its place in a dict, so that small records count in full
_SELDOM_READ = frozenset((type(None), Receipt, Schedule, ScheduleAddress))  # they would push out the jobs
# A reader that has come so far reads as many ahead, and so at most doubles its work if it then stops.
READ_AHEAD_AT = frozenset(2**power for power in range(3, 11))
_UNKNOWN: Any = object()


class Store:
    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        self._encode = Encoder().encode
        self._records: dict[bytes, Any] = {}  # None marks a deletion
        self._recent: dict[bytes, Any] = {}
        self._older: dict[bytes, Any] = {}
        self._absent: set[bytes] = set()  # keys that were not found since the last flush
        self._ahead: dict[bytes, bytes | None] = {}  # as the disk has them, until the next flush
        self._not_soon: set[bytes] = set()  # keys whose records the next flush drops from memory
        self._recent_bytes = 0
        self._entries: defaultdict[bytes, dict[bytes, bool]] = defaultdict(dict)
        self._heads: dict[bytes, Head] = {}

    def get(self, key: bytes, decoder: Decoder[T]) -> T | None:
        record: T | None = self._records.get(key, _UNKNOWN)
        if record is _UNKNOWN and (record := self._recent.get(key, _UNKNOWN)) is _UNKNOWN:
            record = self._older.get(key, _UNKNOWN)
        if record is not _UNKNOWN:
            return record
        if key in self._absent:
            return None
        if (value := self._read(key)) is None:
            record = None
            self._absent.add(key)
        else:
            record = self._recent[key] = decoder.decode(value)
        self._recent_bytes += _RECORD_OVERHEAD_BYTES + len(value or key)
        if self._recent_bytes > RECENT_BYTES:
            self._age()
        return record

    def peek(self, key: bytes, decoder: Decoder[T]) -> T | None:
        """As `get`, for a record that will not be read again."""
        if key in self._records:
            return self.get(key, decoder)
        return None if (value := self._read(key)) is None else decoder.decode(value)

    def has(self, key: bytes) -> bool:
        return self._records[key] is not None if key in self._records else self._read(key) is not None

    def read_ahead(self, keys: Iterator[bytes]) -> None:
        """Reads records that are about to be asked for, since the disk takes half as long for many at once.

        If the first is in memory, it takes that to hold for the rest.
        """
        if (
            (first := next(keys, None))
            and first not in self._recent
            and first not in self._older
            and first not in self._records
        ):
            wanted = [first, *keys]
            self._ahead = dict(zip(wanted, self._disk.get_many(wanted), strict=True))

    def put(self, key: bytes, record: object | None) -> None:
        """Sets a primary record, or deletes it. It is encoded when the step ends, so it may still change."""
        self._records[key] = record

    def put_all(self, records: Iterable[tuple[bytes, object]]) -> None:
        self._records.update(records)

    def leave_on_disk(self, keys: Iterable[bytes]) -> None:
        """Drops records from memory when the step ends, since they will not be read soon."""
        self._not_soon.update(keys)

    def committed(self, prefix: bytes, decoder: Decoder[T]) -> Iterator[tuple[bytes, T]]:
        """The primary records under a prefix, as of the last flush."""
        for key, value in self._disk.scan(prefix, end_of(prefix)):
            yield key, decoder.decode(value)

    def committed_keys(self, prefix: bytes, start: bytes = b"") -> Iterator[bytes]:
        """The keys under a prefix, from the key `start` on, as of the last flush."""
        return (key for key, _ in self._disk.scan(max(prefix, start), end_of(prefix)))

    def reindex(self, before: list[Entry], after: list[Entry]) -> None:
        heads = self._heads
        for entry in before:
            if entry not in after:
                group, position = entry
                self._entries[group][position] = False
                if group in heads:
                    heads[group].discard(position)
        for entry in after:
            group, position = entry
            if entry not in before:
                self._entries[group][position] = True
            if group in heads:  # even if it was there: a record that has changed deserves another look
                heads[group].add(position)

    def add_entries(self, group: bytes, positions: list[bytes]) -> None:
        self._entries[group].update(dict.fromkeys(positions, True))
        if group in self._heads:
            self._heads[group].add_all(positions)

    def remove_entries(self, group: bytes, positions: list[bytes]) -> None:
        self._entries[group].update(dict.fromkeys(positions, False))
        if group in self._heads:
            self._heads[group].discard_all(positions)

    def show(self, entries: list[Entry]) -> None:
        """Puts entries that a head skipped back in it."""
        for group, position in entries:
            if group in self._heads:
                self._heads[group].add(position)

    def scan(self, group: bytes, start: bytes = b"") -> Iterator[bytes]:
        """The positions in a group from `start` on. Finish or drop the iterator before a flush."""
        changed = self._entries.get(group, {}).copy()
        added = sorted(position for position, present in changed.items() if present and position >= start)
        stored = (key[len(group) :] for key, _ in self._disk.scan(group + start, end_of(group)))
        unchanged = (position for position in stored if position not in changed) if changed else stored
        return merge(added, unchanged) if added else unchanged

    def scan_backwards(self, group: bytes, start: bytes, stop: bytes) -> Iterator[bytes]:
        """As `scan`, but only the positions before `stop`, and the last first."""
        changed = self._entries.get(group, {}).copy()
        added = [position for position, present in changed.items() if present and start <= position < stop]
        stored = (key[len(group) :] for key in self._disk.keys_backwards(group + start, group + stop))
        unchanged = (position for position in stored if position not in changed)
        return merge(sorted(added, reverse=True), unchanged, reverse=True)

    def head(self, group: bytes) -> Head:
        if group not in self._heads:
            self._heads[group] = Head(partial(self.scan, group))
        return self._heads[group]

    def drop_heads(self, groups: Iterable[bytes]) -> None:
        """Frees the heads of groups that are gone. One that is only empty keeps its horizon, for speed."""
        for group in groups:
            self._heads.pop(group, None)

    def changes(self) -> list[Change]:
        """The step's primary records, encoded: what goes to the `state` topic."""
        encode = self._encode
        return [(key, None if record is None else encode(record)) for key, record in self._records.items()]

    def flush(self, changes: Sequence[Change]) -> None:
        """Writes `changes`, which Kafka now has, and the index entries that go with them."""
        entries = (
            (group + position, b"" if present else None)
            for group, positions in self._entries.items()
            for position, present in positions.items()
        )
        self._disk.write(chain(changes, entries))
        recent, older, records, not_soon = self._recent, self._older, self._records, self._not_soon
        for key, value in changes:
            if type(record := records.get(key)) in _SELDOM_READ:
                recent.pop(key, None)
                older.pop(key, None)
            elif key not in not_soon:
                recent[key] = record
                self._recent_bytes += _RECORD_OVERHEAD_BYTES + len(value or b"")
        for key in not_soon:
            recent.pop(key, None)
            older.pop(key, None)
        if self._recent_bytes > RECENT_BYTES:
            self._age()
        self._records.clear()
        self._not_soon.clear()
        self._absent.clear()
        self._ahead.clear()
        self._entries.clear()

    def shrink(self) -> None:
        """Frees the decoded records, and the disk's own memory. Call it between steps."""
        self._recent, self._older, self._absent, self._recent_bytes = {}, {}, set(), 0
        self._disk.shrink()

    def _read(self, key: bytes) -> bytes | None:
        value: bytes | None = self._ahead.pop(key, _UNKNOWN)
        return self._disk.get(key) if value is _UNKNOWN else value

    def _age(self) -> None:
        self._older = self._recent if self._recent_bytes < 2 * RECENT_BYTES else {}
        self._recent, self._absent, self._recent_bytes = {}, set(), 0
