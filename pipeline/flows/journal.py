"""One run's view of its flow's journal: the entries that it was given, and those that it adds."""

import asyncio
import concurrent.futures
import threading
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, NoReturn, TypeVar

from pipeline.current import RunningJob
from pipeline.errors import InvalidFlow
from pipeline.kinds.events import check_flow_name
from pipeline_state.records.commands import EntryWrite
from pipeline_state.records.flows import (
    MAX_ENTRIES,
    MAX_JOURNAL_BYTES,
    WITH_MEMBERS,
    Ending,
    Entry,
    EntrySort,
    JournalPage,
)

# Takes a write, and a future to end once the broker has it, if anyone is to wait for that.
Writer = Callable[[EntryWrite, Future[None] | None], None]

E = TypeVar("E", bound=BaseException)

_MOST_UNSTORED_BYTES = 2**20  # of children, which need no wait but for this bound
_LOOK_UP_SECONDS = 0.1

IN_STEP: ContextVar[tuple["Journal", str] | None] = ContextVar("pipeline_step", default=None)


class Suspended(BaseException):
    """Unwinds a flow's handler, which runs again from the top. Catching it changes nothing."""


class Journal:
    """Hands out each name once, sends what is new, and latches the run's suspension."""

    def __init__(self, job: RunningJob, page: JournalPage, writer: Writer, *, may_be_undone: bool) -> None:
        self._job, self._writer = job, writer
        self._may_be_undone = may_be_undone  # by a rollback, which asks what has begun
        self.flow_id = job.id
        self._size_bytes = page.size_bytes
        self._entries: dict[str, Entry] = {}
        self._endings: dict[str, list[Ending]] = {}
        for entry in page.entries:
            self._entries[entry.name] = entry
            self._endings.setdefault(entry.name, []).extend(entry.endings)
        self._claimed: set[str] = set()
        self._unstored: deque[tuple[Future[None], int]] = deque()
        self._errors: list[tuple[BaseException, str]] = []  # that settled entries gave, with their names
        self._lock = threading.Lock()  # a handler may call from several threads
        self.is_suspended = False
        self.waiting_for: tuple[str, ...] | None = None  # if it is suspended with none, it is handed back
        self.is_closed = False  # the handler has ended

    @property
    def has_open_children(self) -> bool:
        return any(each.sort in WITH_MEMBERS and each.state == "open" for each in self._entries.values())

    def has(self, name: str) -> bool:
        return name in self._entries

    def endings(self, name: str) -> list[Ending]:
        return self._endings.get(name, [])

    def check_usable(self) -> None:
        """Raises unless the calling code may go on to another entry."""
        if self.is_suspended or self._job.cancelled:
            self.suspend(None)
        if self.is_closed:
            raise InvalidFlow("The flow's handler has ended. Use a flow only while its handler runs.")
        if (step := IN_STEP.get()) is not None and step[0] is self:
            raise InvalidFlow(
                f"The step {step[1]!r} uses its flow, but a step that has ended never runs again. "
                "Move that call out of the step, or start a child flow."
            )

    def claim(self, name: str, sort: EntrySort) -> Entry | None:
        """Takes a name for this run, and returns its entry if an earlier run wrote one."""
        self.check_usable()
        check_flow_name("the name of a flow's entry", name)
        with self._lock:
            if name in self._claimed:
                raise InvalidFlow(
                    f"The flow uses the name {name!r} twice in one run. Give each entry its own, "
                    'as in f"page-{number}" in a loop.'
                )
            self._claimed.add(name)
            if (entry := self._entries.get(name)) is None and self._is_full():
                raise InvalidFlow(
                    f"A flow may have {MAX_ENTRIES:,} entries, and {name!r} would be one more. "
                    "Use flow.map, whose group is one entry, or enqueue a successor to do the rest."
                )
        if entry is not None and entry.sort != sort:
            raise changed(name, f"a {entry.sort}", f"a {sort}")
        return entry

    def begin(self, name: str, started_at: int) -> Future[None] | None:
        """Notes that a step begins. The caller waits for the future, if it gets one.

        A rollback must know of the step even after a crash. Other flows tell of it only if it lasts or fails.
        """
        if name in self._entries:
            return None
        self._entries[name] = Entry(name, "step", "open", started_at)
        stored: Future[None] | None = Future() if self._may_be_undone else None
        self._writer(EntryWrite(self._job.token, name, "step", started_at), stored)
        return stored

    def write(self, name: str, sort: EntrySort, **fields: Any) -> Future[None] | None:
        """Sends an entry, or part of a group. The caller waits for the future, if it gets one."""
        # A step that was under way at a suspension still counts. After a stop it may have returned early.
        if self._job.cancelled:
            self.suspend(None)
        if sort != "step" and (self.is_suspended or self.is_closed):
            unwind()
        write = EntryWrite(self._job.token, name, sort, **fields)
        size_bytes = len(write.result or write.jobs or b"")
        stored: Future[None] | None = Future() if size_bytes else None
        with self._lock:
            if self._size_bytes + size_bytes > MAX_JOURNAL_BYTES:
                raise InvalidFlow(
                    f"A flow's journal may have {MAX_JOURNAL_BYTES:,} bytes, and {name!r} would pass that. "
                    "Pass ids in place of data, or split the work among child flows."
                )
            self._size_bytes += size_bytes
            if stored is not None and sort != "step":
                self._unstored.append((stored, size_bytes))
        self._writer(write, stored)
        return stored if sort == "step" else self._overdue()

    def add(self, entry: Entry) -> Entry:
        """Notes what a write of this run has made."""
        self._entries[entry.name] = entry
        return entry

    def wait(self, stored: Future[None] | None) -> None:
        """Waits for the broker, unless the run is stopped meanwhile."""
        while stored is not None and concurrent.futures.wait([stored], _LOOK_UP_SECONDS).not_done:
            if self._job.cancelled:
                self.suspend(None)
            if self.is_closed:  # this is a thread that the handler left behind
                unwind()

    async def await_stored(self, stored: Future[None] | None) -> None:
        """The same for a task, which a stop cancels."""
        if stored is not None and not stored.done():
            await asyncio.shield(asyncio.wrap_future(stored))  # the future is the worker's to end

    def latch(self, names: Iterable[str] | None) -> None:
        """Suspends the run until one of these entries settles, unless it is suspended already."""
        if not self.is_suspended:
            self.is_suspended, self.waiting_for = True, None if names is None else tuple(names)

    def suspend(self, names: Iterable[str] | None) -> NoReturn:
        self.latch(names)
        unwind()

    def blame(self, error: E, name: str) -> E:
        """Notes that an error stands for a settled entry, so that every replay would meet it again."""
        self._errors.append((error, name))
        return error

    def entries_behind(self, errors: Iterable[BaseException]) -> list[str]:
        wanted = set(map(id, errors))
        return [name for error, name in self._errors if id(error) in wanted]

    def _is_full(self) -> bool:
        may_be_full = len(self._claimed) + len(self._entries) > MAX_ENTRIES
        return may_be_full and len(self._claimed | self._entries.keys()) > MAX_ENTRIES

    def _overdue(self) -> Future[None] | None:
        """The write of children to wait for, if too many bytes of them are on their way."""
        with self._lock:
            while self._unstored and self._unstored[0][0].done():
                self._unstored.popleft()
            size_bytes = 0
            for stored, each_bytes in reversed(self._unstored):
                if (size_bytes := size_bytes + each_bytes) > _MOST_UNSTORED_BYTES:
                    return stored
        return None


def unwind() -> NoReturn:
    """Raises `Suspended`, which asyncio must not log as an error if it ends a task that nobody awaits."""
    with suppress(RuntimeError):  # this thread has no loop
        if (task := asyncio.current_task()) is not None:
            task.add_done_callback(lambda ended: ended.cancelled() or ended.exception())
    raise Suspended


def changed(name: str, old: str, new: str) -> InvalidFlow:
    return InvalidFlow(
        f"The entry {name!r} is {old} in this flow's journal, but the code now makes it {new}. "
        "Give the new one another name, or deploy the earlier code until such flows have ended."
    )
