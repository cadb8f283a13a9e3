"""Reads flows' journals from a copy of a shard's `state`. A damaged record raises `DecodeError`."""

from collections.abc import Callable, Iterator
from typing import TypeVar

from msgspec.msgpack import Decoder

from pipeline_state.records.flows import MAX_ENTRIES, MAX_MEMBERS, Ending, Entry
from pipeline_state.records.jobs import Job, Receipt
from pipeline_state.records.journals import Journal, Signals, StoredEnding, StoredEntry
from pipeline_state.store import keys

T = TypeVar("T")

decode_job_entry = Decoder(Job | Receipt).decode

_JOURNAL = Decoder(Journal)
_ENTRY = Decoder(StoredEntry)
_ENDING = Decoder(StoredEnding)
_SIGNALS = Decoder(Signals)
_VALUE = Decoder(bytes)


class StoredJournal:
    def __init__(self, get: Callable[[bytes], bytes | None], queue: str, number: int) -> None:
        self._get, self._queue, self._number = get, queue, number
        self.head = self._read(keys.journal(queue, number), _JOURNAL)

    def names(self) -> list[str]:
        """Of its entries, oldest first. They end where a record is missing."""
        names: list[str] = []
        name = None if self.head is None else self.head.last
        while name is not None and len(names) <= MAX_ENTRIES and (stored := self.entry(name)) is not None:
            names.append(name)
            name = stored.previous
        return names[::-1]

    def entry(self, name: str) -> StoredEntry | None:
        return self._read(keys.journal_entry(self._queue, self._number, name), _ENTRY)

    def ending(self, name: str, index: int) -> StoredEnding | None:
        return self._read(keys.endings(self._queue, self._number, name) + index.to_bytes(4), _ENDING)

    def endings(self, stored: StoredEntry) -> Iterator[Ending]:
        """Those that count, by index. A failure from before the last retry does not."""
        for index in indexes_of(stored.entry):
            one = self.ending(stored.entry.name, index)
            if one is not None and (one.generation == stored.generation or one.ending.state == "completed"):
                yield one.ending

    def has_part(self, name: str, first: int) -> bool:
        return self._get(keys.parts(self._queue, self._number, name) + first.to_bytes(4)) is not None

    def unread_signals(self) -> Iterator[tuple[str, bytes | None]]:
        """The event and the value of each, oldest first."""
        key = keys.signals(self._queue, self._number)
        for unread in (self._read(key, _SIGNALS) or Signals()).unread:
            yield unread.event, self._read(key + unread.number.to_bytes(8), _VALUE)

    def _read(self, key: bytes, decoder: Decoder[T]) -> T | None:
        value = self._get(key)
        return None if value is None else decoder.decode(value)


def indexes_of(entry: Entry) -> range:
    return range(min(entry.members, MAX_MEMBERS))
