"""Lays out a flow as rows on one time axis: its entries, some of their members, and the flows among those."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from heapq import heappop, heappush
from itertools import count

from pipeline.admin import EntryInfo, MemberInfo
from pipeline.admin.flow_words import entry_state
from pipeline.web.pages.formats import entry_tone, member_tone
from pipeline.web.pages.journals import Child, Journal, JournalReader

MOST_QUESTIONS = 40  # about children and groups, for one page
DEEPEST = 6  # in rows


@dataclass
class Node:
    """An entry, or one member of it."""

    journal: Journal
    entry: EntryInfo
    depth: int
    member: MemberInfo | None = None
    below: list["Node"] = field(default_factory=list)
    hidden: int = 0  # entries of its own journal that are left out
    is_flow: bool = False
    length_ms: int | None = None
    left: float = 0  # its place on the time axis, of 100
    width: float = 0

    @property
    def finished_at(self) -> datetime | None:
        return (self.member or self.entry).finished_at

    @property
    def is_open(self) -> bool:
        states = ("open", "staging", "launched", "unlaunched")
        return (self.member or self.entry).state in states and not self.journal.has_ended

    @property
    def has_failed(self) -> bool:
        return (self.member or self.entry).state in ("failed", "dead", "cancelled", "rejected")

    @property
    def state(self) -> str:
        if self.member is not None:
            return self.member.state
        return entry_state(self.entry, has_flow_ended=self.journal.has_ended)

    @property
    def tone(self) -> str:
        if self.member is not None:
            return member_tone(self.member)
        return entry_tone(self.entry, self.journal.has_ended)

    @property
    def child(self) -> Child | None:
        """The job that it stands for."""
        entry, member = self.entry, self.member
        if member is not None:
            return Child(member.queue, member.id, member.type, member.finished_at)
        if entry.sort == "child" and entry.queue and entry.job_id and entry.type:
            return Child(entry.queue, entry.job_id, entry.type, entry.finished_at)
        return None


@dataclass(frozen=True)
class Tree:
    rows: list[Node]
    hidden: int  # of the flow's own entries
    length_ms: int
    is_cut: bool  # some children or groups were not looked into


def tree_of(journal: Journal, reader: JournalReader, start: datetime | None, end: datetime) -> Tree:
    """The axis runs from `start` to `end`, unless an entry lies outside them."""
    roots = [Node(journal, entry, 0) for entry in journal.entries]
    is_cut = _Grower(reader).grow(roots)
    rows = list(_flattened(roots))
    ends = [row.finished_at or (end if row.is_open else None) for row in rows]
    first = min(filter(None, [start, end, *(row.entry.started_at for row in rows)]))
    length = max(max(filter(None, [end, *ends])) - first, timedelta(milliseconds=1))
    for row, row_end in zip(rows, ends, strict=True):
        row.left = 100 * (row.entry.started_at - first) / length
        if row_end is not None:
            took = max(row_end - row.entry.started_at, timedelta(0))
            row.length_ms, row.width = took // timedelta(milliseconds=1), 100 * took / length
    return Tree(rows, journal.hidden, length // timedelta(milliseconds=1), is_cut)


class _Grower:
    """Looks into children and groups: first the open and the failed, and among those the shallow."""

    def __init__(self, reader: JournalReader) -> None:
        self._reader = reader
        self._waiting: list[tuple[bool, int, int, Node]] = []
        self._order = count()
        self._plain_types: set[tuple[str, str]] = set()  # by queue: a job of each completed with no entries

    def grow(self, roots: list[Node]) -> bool:
        """Returns whether anything was left unasked."""
        self._note(roots)
        questions, is_cut = 0, False
        while self._waiting:
            node = heappop(self._waiting)[-1]
            if (child := node.child) is not None and (child.queue, child.type) in self._plain_types:
                continue
            if questions == MOST_QUESTIONS or node.depth == DEEPEST:
                is_cut = True
                continue
            questions += 1
            node.below = self._members(node) if child is None else self._entries(node, child)
            self._note(node.below)
        return is_cut

    def _note(self, nodes: list[Node]) -> None:
        for node in nodes:
            if node.entry.members and node.state not in ("staging", "unlaunched", "rejected"):
                is_dull = not (node.is_open or node.has_failed)
                heappush(self._waiting, (is_dull, node.depth, next(self._order), node))

    def _members(self, node: Node) -> list[Node]:
        members = self._reader.members(node.journal, node.entry)
        return [Node(node.journal, node.entry, node.depth + 1, member) for member in members]

    def _entries(self, node: Node, child: Child) -> list[Node]:
        if (journal := self._reader.journal(child)) is None:
            return []
        if not journal.entries and (node.member or node.entry).state == "completed":
            self._plain_types.add((child.queue, child.type))
        node.hidden, node.is_flow = journal.hidden, bool(journal.entries)
        return [Node(journal, entry, node.depth + 1) for entry in journal.entries]


def _flattened(nodes: list[Node]) -> Iterator[Node]:
    """A group's bar stands for its members, but for those that have failed or are flows."""
    for node in nodes:
        if node.member is None or node.has_failed or node.is_flow:
            yield node
            yield from _flattened(node.below)
