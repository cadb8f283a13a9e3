"""Reads the journals that a flow's page draws: from a shard while it has them, or else from history."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from datetime import datetime
from functools import partial
from typing import NamedTuple, TypeVar

from pipeline.admin import Admin, EntryInfo, JobDetails, MemberInfo
from pipeline.admin.views import entry_info, member_info
from pipeline.audit import Timeline
from pipeline.base.threads import call_on_thread
from pipeline.errors import PipelineError, Rejected, SetupError, Unavailable
from pipeline.web.backend import Backend
from pipeline.web.recent import Recent
from pipeline_state.records.answers import Member
from pipeline_state.records.flows import Ending, Entry, with_short_result, with_short_values
from pipeline_state.records.lifecycle import FINISHED

MOST_ENTRIES = 100  # of the page's own flow
MOST_NESTED_ENTRIES = 15
MOST_FAILED = 5  # of a group's members
MOST_OTHERS = 3

_MOST_KEPT = 256
_MOST_AT_ONCE = 3
_PATIENCE_SECONDS = 1.5


T = TypeVar("T")


class Child(NamedTuple):
    queue: str
    id: str
    type: str
    finished_at: datetime | None


class Journal(NamedTuple):
    """As much of a journal as is drawn."""

    queue: str
    job_id: str
    has_ended: bool
    entries: list[EntryInfo]
    hidden: int  # entries that are left out
    members: Callable[[EntryInfo], list[MemberInfo]]  # of a group: its first few, and its first failures
    is_stored: bool = False


def stored_journal(admin: Admin, job: JobDetails, most: int) -> Journal:
    def members(entry: EntryInfo) -> list[MemberInfo]:
        ask = partial(admin.members, job.id, entry.name, job.queue, scan_for="500ms")
        failed = ask(failed=True, limit=MOST_FAILED) if entry.failed else []
        return _by_index([*ask(limit=MOST_OTHERS), *failed])

    drawn = _chosen(list(job.entries), most)
    hidden = len(job.entries) - len(drawn)
    return Journal(job.queue, job.id, job.state in FINISHED, drawn, hidden, members, is_stored=True)


def past_journal(timeline: Timeline, most: int) -> Journal:
    """History knows only the members that have ended."""
    entries = {entry.name: entry for entry in timeline.journal()}
    drawn = _chosen([entry_info(with_short_values(entry)) for entry in entries.values()], most)
    members = {entry.name: _sample(entries[entry.name]) for entry in drawn if entry.sort == "group"}
    has_ended = timeline.replayed is not None and timeline.replayed.job.state in FINISHED
    hidden = len(entries) - len(drawn)
    return Journal(
        timeline.queue or "", timeline.job_id, has_ended, drawn, hidden, lambda one: members[one.name]
    )


class PastJournals:
    """Reads the journals of children that have gone, in the background, and keeps the latest."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.readings: Recent[Child, Future[Journal | None]] = Recent(_MOST_KEPT)
        self._room = threading.Semaphore(_MOST_AT_ONCE)

    def read(self, child: Child) -> Future[Journal | None] | None:
        """None if too many are being read."""
        if not self._room.acquire(blocking=False):
            return None
        reading = call_on_thread("history", lambda: self._read(child))
        return self.readings.get_or_add(child, lambda: reading)

    def _read(self, child: Child) -> Journal | None:
        try:
            timelines = self._backend.history().job(child.id, child.queue).timelines
            return past_journal(timelines[-1], MOST_NESTED_ENTRIES) if timelines else None
        finally:
            self._room.release()


class JournalReader:
    """One page's questions about children. After a silent shard it asks no more, so it waits only once."""

    def __init__(self, backend: Backend, past: PastJournals, *, is_unreachable: bool) -> None:
        self._backend, self._past, self._is_unreachable = backend, past, is_unreachable
        self._patient_until = time.monotonic() + _PATIENCE_SECONDS
        self.is_reading = False  # history will have more for the next refresh
        self.problem: PipelineError | None = None

    def journal(self, child: Child) -> Journal | None:
        """None if it cannot be read, or not yet. A job that is no flow has an empty one."""
        if (reading := self._past.readings.get(child)) is None:
            job = self._ask(lambda: self._backend.admin().job(child.id, child.queue))
            if job is not None and job.max_attempts is not None:  # or else only its receipt is left
                return stored_journal(self._backend.admin(), job, MOST_NESTED_ENTRIES)
            if child.finished_at is None:
                return None
            reading = self._past.read(child)
        if reading is None or not wait([reading], max(0, self._patient_until - time.monotonic())).done:
            self.is_reading = True
            return None
        try:
            return reading.result()
        except PipelineError as error:
            self._past.readings.forget(child)
            self.problem = error
            return None

    def members(self, journal: Journal, entry: EntryInfo) -> list[MemberInfo]:
        if journal.is_stored:
            return self._ask(lambda: journal.members(entry)) or []
        return journal.members(entry)

    def _ask(self, question: Callable[[], T]) -> T | None:
        try:
            return None if self._is_unreachable else question()
        except (Unavailable, SetupError) as error:
            self._is_unreachable, self.problem = True, error
        except (LookupError, Rejected):  # it has gone meanwhile, or was never admitted
            pass
        return None


def _chosen(entries: list[EntryInfo], most: int) -> list[EntryInfo]:
    """Those that have not completed, and then the latest others. They keep their order."""
    ranked = sorted(enumerate(entries), key=lambda pair: (pair[1].state != "completed", pair[0]))
    return [entry for _, entry in sorted(ranked[-most:], key=lambda pair: pair[0])]


def _sample(entry: Entry) -> list[MemberInfo]:
    failed = [ending for ending in entry.endings if ending.state != "completed"]
    endings = (*entry.endings[:MOST_OTHERS], *failed[:MOST_FAILED])
    return _by_index([past_member(entry, ending) for ending in endings])


def past_member(entry: Entry, ending: Ending) -> MemberInfo:
    return member_info(Member.ended(entry, with_short_result(ending)))


def _by_index(members: list[MemberInfo]) -> list[MemberInfo]:
    return sorted({member.index: member for member in members}.values(), key=lambda member: member.index)
