"""What shards store for flows. As with jobs, add fields only at the end, and with a default."""

from pipeline_state.records.base import Stored
from pipeline_state.records.flows import WITH_MEMBERS, Ending, Entry
from pipeline_state.records.jobs import Ancestor, Parent

MAX_LAUNCHED = 10_000


class Journal(Stored, frozen=True):
    """The head of a flow's entries. It has a number of its own, since it can outlast its job's id."""

    number: int
    ancestors: tuple[Ancestor, ...]  # the flow itself is the last
    type: str
    last: str | None = None  # the name of the newest entry
    entries: int = 0
    size_bytes: int = 0
    open_children: int = 0  # open entries that have members
    until: int | None = None  # when a wait of the suspended flow next needs attention
    causes: tuple[str, ...] = ()  # the entries of which the flow last failed
    problem: str | None = None  # why a write of the current run was refused
    has_rolled_back: bool = False
    must_reopen: bool = False  # the flow was retried, and has not been offered since
    is_abandoned: bool = False  # it belongs to no job any more, and is being removed
    has_failed_rollback: bool = False

    @property
    def queue(self) -> str:
        return self.ancestors[-1].queue

    @property
    def job_id(self) -> str:
        return self.ancestors[-1].job_id

    @property
    def has_work(self) -> bool:
        return self.is_abandoned


class StoredEntry(Stored, frozen=True):
    """An entry, and how far the shard has come with its members."""

    entry: Entry
    previous: str | None  # the name of the entry before it
    parts: tuple[int, ...] = ()  # the index at which each part of its members begins
    token: int = 0  # of the run that staged them
    traceparent: str | None = None
    tracestate: str | None = None
    generation: int = 0
    next_launch: int = 0
    launched: int = 0  # members that are launched and have not settled
    window: int = MAX_LAUNCHED  # the most that may be
    bounced: tuple[int, ...] = ()  # members that found their queue full, and are launched again
    pauses: int = 0  # in a row, for a full queue
    until: int | None = None  # the end of that pause
    next_cancel: int | None = None  # set once the flow's ending cancels its members

    @property
    def has_open_members(self) -> bool:
        return self.entry.state == "open" and self.entry.sort in WITH_MEMBERS

    @property
    def has_work(self) -> bool:
        if not self.has_open_members:
            return False
        if self.next_cancel is not None:
            return self.next_cancel < self.entry.members
        is_more = bool(self.bounced) or self.next_launch < self.entry.members
        return is_more and self.until is None and self.launched < self.window


class StoredEnding(Stored, frozen=True):
    ending: Ending
    generation: int = 0


class UnreadSignal(Stored, frozen=True):
    event: str
    at: int  # when the broker appended it
    number: int  # its value is stored under this


class Signals(Stored, frozen=True):
    unread: tuple[UnreadSignal, ...] = ()
    seen: tuple[bytes, ...] = ()  # digests of the ids of those that were accepted


class Watcher(Stored, frozen=True):
    """A member that joined another job, and waits for that job's ending."""

    parent: Parent
    index: int
    previous: int  # the number of the job's watcher before it, or 0


class Farewell(Stored, frozen=True):
    """A job's ending, until all its watchers have been told."""

    queue: str
    ending: Ending
    next_watcher: int

    until = None
    has_work = True
