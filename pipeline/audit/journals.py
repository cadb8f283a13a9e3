"""Rebuilds flows' journals from their facts: one flow's in memory, or all of a shard's within a bound."""

from collections import defaultdict
from collections.abc import Iterable
from hashlib import blake2b

from msgspec import Struct
from msgspec.msgpack import Decoder, encode
from msgspec.structs import replace

from pipeline.audit.scratch import Scratch
from pipeline.audit.stored_journals import indexes_of
from pipeline_state.records.facts import Fact
from pipeline_state.records.flows import Ending, Entry
from pipeline_state.store import keys


def replay_journal(facts: Iterable[Fact]) -> list[Entry]:
    """The entries after one job's facts, oldest first. Each has the endings that count, by index.

    An entry whose facts have aged out is absent. Values that were kept out of history are unset.
    """
    entries: dict[str, Entry] = {}
    endings: defaultdict[str, dict[int, Ending]] = defaultdict(dict)
    for fact in facts:
        if fact.fact == "journal_cleared":
            entries.clear()
            endings.clear()
        elif (entry := fact.entry) is not None:
            theirs = endings[entry.name]
            if _reopens(entry, entries.get(entry.name)):
                theirs = {index: one for index, one in theirs.items() if one.state == "completed"}
            theirs.update((one.index, one) for one in entry.endings)
            entries[entry.name], endings[entry.name] = entry, theirs
    return [
        replace(entry, endings=tuple(one for _, one in sorted(endings[name].items())))
        for name, entry in entries.items()
    ]


def _reopens(entry: Entry, before: Entry | None) -> bool:
    """Whether a retry gives the members that failed another go."""
    return before is not None and entry.failed < before.failed


class Outline(Struct, array_like=True):
    names: list[str] = []  # of the entries, oldest first
    unread: list[tuple[str, bytes | None]] = []  # each signal's event, and its value's digest unless redacted


class ReplayedEntry(Struct, array_like=True):
    entry: Entry  # without its endings
    redacted: bool


class ReplayedEnding(Struct, array_like=True):
    ending: Ending
    redacted: bool


_decode_outline = Decoder(Outline).decode
_decode_entry = Decoder(ReplayedEntry).decode
_decode_ending = Decoder(ReplayedEnding).decode


class ReplayedJournals:
    """One shard's journals as its facts are applied. `job` is always a job's key in the store."""

    def __init__(self, scratch: Scratch, *, keeps_endings: bool) -> None:
        self._scratch, self._keeps_endings = scratch, keeps_endings
        self._count = 0

    def apply(self, job: bytes, fact: Fact) -> None:
        """Applies one of `JOURNAL_FACTS`."""
        if fact.fact == "journal_cleared":
            self.forget(job)
            return
        self._count += not self.has(job)
        outline = self.outline(job)
        if fact.entry is None:
            outline.unread.append((fact.detail or "", None if fact.redacted else digest_of(fact.payload)))
        else:
            self._change(job, outline, fact.entry, fact.redacted)
        self._scratch.put(_key(job), encode(outline))

    def has(self, job: bytes) -> bool:
        return self._count > 0 and self._scratch.get(_key(job)) is not None

    def forget(self, job: bytes) -> None:
        if self.has(job):
            for entry in self.entries(job):
                for index in indexes_of(entry) if self._keeps_endings else ():
                    self._scratch.put(_key(job, entry.name, index), None)
                self._scratch.put(_key(job, entry.name), None)
            self._scratch.put(_key(job), None)
            self._count -= 1

    def outline(self, job: bytes) -> Outline:
        return self._scratch.read(_key(job), _decode_outline) or Outline()

    def entries(self, job: bytes) -> tuple[Entry, ...]:
        """Oldest first, and without their endings."""
        found = (self.entry(job, name) for name in self.outline(job).names)
        return tuple(one.entry for one in found if one is not None)

    def entry(self, job: bytes, name: str) -> ReplayedEntry | None:
        return self._scratch.read(_key(job, name), _decode_entry)

    def ending(self, job: bytes, name: str, index: int) -> ReplayedEnding | None:
        """The member's ending, if it has one that counts."""
        return self._scratch.read(_key(job, name, index), _decode_ending)

    def _change(self, job: bytes, outline: Outline, entry: Entry, redacted: bool) -> None:
        name, before = entry.name, self.entry(job, entry.name)
        if before is None:
            outline.names.append(name)
        if entry.sort == "signal" and entry.state == "completed":
            oldest = next((one for one in outline.unread if one[0] == entry.event), None)
            if oldest is not None:
                outline.unread.remove(oldest)
        self._scratch.put(_key(job, name), encode(ReplayedEntry(replace(entry, endings=()), redacted)))
        if not self._keeps_endings:
            return
        for index in indexes_of(entry) if _reopens(entry, None if before is None else before.entry) else ():
            if (one := self.ending(job, name, index)) is not None and one.ending.state != "completed":
                self._scratch.put(_key(job, name, index), None)
        for ending in entry.endings:
            self._scratch.put(_key(job, name, ending.index), encode(ReplayedEnding(ending, redacted)))


def digest_of(value: bytes | None) -> bytes:
    """Stands for a signal's value, of which a flow may have 100 unread."""
    return blake2b(value or b"null", digest_size=12).digest()


def _key(job: bytes, name: str | None = None, index: int | None = None) -> bytes:
    key = len(job).to_bytes(4) + job + (b"" if name is None else keys.sized(name))
    return key if index is None else key + index.to_bytes(4, signed=True)
