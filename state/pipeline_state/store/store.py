"""A disk, plus the changes of the step in progress. Reads see both; the disk sees only `flush`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from heapq import merge
from itertools import chain
from typing import Any, TypeVar

from msgspec.msgpack import Decoder, Encoder

from pipeline_state.store.disk import Change, Disk
from pipeline_state.store.head import Head
from pipeline_state.store.indexes import Entry
from pipeline_state.store.keys import end_of

T = TypeVar("T")


class Store:
    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        self._encode = Encoder().encode
        self._records: dict[bytes, Any] = {}  # None marks a deletion
        self._entries: defaultdict[bytes, dict[bytes, bool]] = defaultdict(dict)
        self._heads: dict[bytes, Head] = {}

    @property
    def has_changes(self) -> bool:
        return bool(self._records)

    def get(self, key: bytes, decoder: Decoder[T]) -> T | None:
        if key in self._records:
            record: T | None = self._records[key]
            return record
        value = self._disk.get(key)
        return None if value is None else decoder.decode(value)

    def put(self, key: bytes, record: object | None) -> None:
        """Sets a primary record, or deletes it. It is encoded when the step ends, so it may still change."""
        self._records[key] = record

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

    def head(self, group: bytes) -> Head:
        if group not in self._heads:
            self._heads[group] = Head(partial(self.scan, group))
        return self._heads[group]

    def changes(self) -> list[Change]:
        """The step's primary records, encoded: what goes to the `state` topic."""
        encode = self._encode
        return [(key, None if record is None else encode(record)) for key, record in self._records.items()]

    def flush(self, changes: Iterable[Change]) -> None:
        """Writes `changes`, which Kafka now has, and the index entries that go with them."""
        entries = (
            (group + position, b"" if present else None)
            for group, positions in self._entries.items()
            for position, present in positions.items()
        )
        self._disk.write(chain(changes, entries))
        self._records.clear()
        self._entries.clear()
