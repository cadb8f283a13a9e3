"""Reads a journal for the worker that runs its flow, a page at a time."""

from msgspec.structs import replace

from pipeline_state.commands.flows.following import reopen
from pipeline_state.model import journals
from pipeline_state.model.journals import Members
from pipeline_state.model.recorder import Recorder
from pipeline_state.records.commands import JournalRead
from pipeline_state.records.flows import Ending, Entry, JournalPage
from pipeline_state.records.jobs import Job
from pipeline_state.records.journals import Journal

FIRST_PAGE_BYTES = 128 * 1024  # it shares a record with the flow's payload and errors
PAGE_BYTES = 512 * 1024

_EMPTY = JournalPage()
_READ_AHEAD = 128


def first_page(recorder: Recorder, job: Job) -> tuple[JournalPage, int]:
    """What an offer carries, and its size. From here on, only a processor that knows flows may follow."""
    state = recorder.state
    state.features.use("flows")
    if (journal := journals.journal_of(state, job)) is None:
        return _EMPTY, 0
    if journal.problem is not None:  # of a run that was lost
        journals.amend(state, journal, problem=None)
    # Not at the retry itself, so that no child starts before the flow has its key and its budgets.
    if journal.must_reopen and job.ending is None:
        reopen(recorder, journal)
    return _page(recorder, journals.current(state, journal), journal.last, 0, FIRST_PAGE_BYTES)


def next_page(recorder: Recorder, job: Job, read: JournalRead) -> JournalPage | None:
    """Answers a read. None if its cursor is not one of this journal's."""
    index, _, name = read.cursor.partition(":")
    journal = journals.journal_of(recorder.state, job)
    if journal is None or not (index.isascii() and index.isdecimal() and len(index) < 10):
        return None
    if journals.entry_of(recorder.state, journal, name) is None:
        return None
    page, size_bytes = _page(recorder, journal, name, int(index), PAGE_BYTES)
    recorder.spend(size_bytes)
    return replace(page, token=read.token, asked=read.cursor)


def _page(
    recorder: Recorder, journal: Journal, name: str | None, index: int, most_bytes: int
) -> tuple[JournalPage, int]:
    entries: list[Entry] = []
    size_bytes, cursor = 0, None
    for stored in journals.entries_from(recorder.state, journal, name):
        entry = stored.entry
        if entry.state == "staging":
            continue
        if size_bytes >= most_bytes:
            cursor = f"0:{entry.name}"
            break
        size_bytes += journals.size_of(entry) + len(f"{entry.event}{entry.queue}{entry.type}{entry.job_id}")
        if entry.members and entry.state != "open":
            members = Members(recorder.state, journal, stored)
            endings: list[Ending] = []
            while (size_bytes < most_bytes or not endings) and (one := members.ending(index)) is not None:
                endings.append(one.ending)
                size_bytes += journals.size_of_ending(one.ending)
                index += 1
                if len(endings) % _READ_AHEAD == 0:
                    members.read_ahead(range(index, min(index + _READ_AHEAD, entry.members)))
            entry = replace(entry, endings=tuple(endings))
            cursor = f"{index}:{entry.name}" if index < entry.members else None
        entries.append(entry)
        index = 0
        if cursor is not None:
            break
    return JournalPage(tuple(entries), cursor, journal.size_bytes), size_bytes
