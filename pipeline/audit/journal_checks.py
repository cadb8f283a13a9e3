"""Says how the journals in a copy of a shard's `state` differ from their facts, or from themselves."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from pipeline.audit.journals import ReplayedJournals, digest_of
from pipeline.audit.scratch import Scratch
from pipeline.audit.stored_journals import StoredJournal, decode_job_entry, indexes_of
from pipeline_state.model.recorder import redacted_ending
from pipeline_state.records.jobs import Job
from pipeline_state.records.journals import StoredEntry
from pipeline_state.records.rejections import quoted
from pipeline_state.store import keys

JOURNAL_RECORDS = (keys.JOURNALS, keys.JOURNAL_ENTRIES, keys.MEMBERS, keys.SIGNALS)


class Unequal(NamedTuple):
    field: str
    history: object
    stored: object


Problem = Unequal | str


def check_journal(job: Job, stored: Scratch, past: ReplayedJournals, *, is_whole: bool) -> Iterator[Problem]:
    """Unless the job's history `is_whole`, only what that still has is compared."""
    key = keys.job(job.queue, job.id)
    journal, outline = StoredJournal(stored.get, job.queue, job.journal or 0), past.outline(key)
    head = journal.head
    if job.journal is not None and (head is None or head.is_abandoned):
        yield "its journal is not stored"
        return
    names, known = journal.names(), set(outline.names)
    for name in sorted(known - set(names)):
        yield f"entry {quoted(name)} is in history, but not in its stored journal"
    if is_whole and known == set(names) and outline.names != names:
        yield Unequal("the order of its entries", outline.names, names)
    open_children = 0
    for name in names:
        if (entry := journal.entry(name)) is None:
            continue
        open_children += entry.has_open_members
        if name not in known and is_whole:
            yield f"entry {quoted(name)} is stored, but history has no fact of it"
        yield from _check_entry(key, journal, entry, past, is_whole and name in known)
    if head is not None and (head.entries, head.open_children) != (len(names), open_children):
        yield (
            f"its journal counts {head.entries} entries, {head.open_children} of them with open children, "
            f"but has {len(names)} and {open_children}"
        )
    if is_whole:  # or else nobody can tell which signals were received
        yield from _check_signals(outline.unread, list(journal.unread_signals()))


def check_owner(key: bytes, stored: Scratch) -> str | None:
    """Finds a journal or an entry, by its key, that nothing leads to."""
    queue, number, name = keys.journal_in(key)
    journal = StoredJournal(stored.get, queue, number)
    if (head := journal.head) is None:
        return f"entry {quoted(name)} of journal {number} in queue {queue} is stored, but that journal is not"
    if head.is_abandoned or not key.startswith(keys.JOURNALS):
        return None
    value = stored.get(keys.job(queue, head.job_id)) if head.ancestors else None
    if isinstance(job := value and decode_job_entry(value), Job) and job.journal == number:
        return None
    return f"journal {number} in queue {queue} is stored, but belongs to no job"


def _check_entry(
    job: bytes, journal: StoredJournal, stored: StoredEntry, past: ReplayedJournals, is_whole: bool
) -> Iterator[Problem]:
    entry, about = stored.entry, f"entry {quoted(stored.entry.name)}"
    if (told := past.entry(job, entry.name)) is not None:
        yield from _unequal(about, told.entry, replace(entry, result=None) if told.redacted else entry)
    for first in stored.parts:
        if not journal.has_part(entry.name, first):
            yield f"{about} lacks the jobs of its members from {first} on"
    endings = journal.endings(stored)
    ending, count = next(endings, None), 0
    for index in indexes_of(entry):
        member, replayed = f"member {index} of {about}", past.ending(job, entry.name, index)
        if ending is None or ending.index > index:
            if replayed is not None:
                yield f"{member} is {replayed.ending.state} by history, but has no stored ending"
            continue
        if replayed is not None:
            is_hidden = replayed.redacted or replayed.ending.is_private
            yield from _unequal(member, replayed.ending, redacted_ending(ending) if is_hidden else ending)
        elif is_whole:
            yield f"{member} is stored as {ending.state}, but history has no ending of it"
        ending, count = next(endings, None), count + 1
    if count != entry.completed + entry.failed:
        yield f"{about} counts {entry.completed + entry.failed:,} members as ended, but has {count:,} endings"


def _check_signals(
    told: list[tuple[str, bytes | None]], stored: list[tuple[str, bytes | None]]
) -> Iterator[Problem]:
    events = [[event for event, _ in signals] for signals in (told, stored)]
    if events[0] != events[1]:
        yield Unequal("the list of its unread signals", *events)
        return
    for (event, digest), (_, value) in zip(told, stored, strict=True):
        if value is None or digest not in (None, digest_of(value)):
            yield f"an unread signal {quoted(event)} is not stored with the value that history has"


def _unequal(about: str, told: Struct, stored: Struct) -> Iterator[Unequal]:
    for field in told.__struct_fields__ if told != stored else ():
        if getattr(told, field) != getattr(stored, field):
            yield Unequal(f"{field} of {about}", getattr(told, field), getattr(stored, field))
