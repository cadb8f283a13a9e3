"""Hands rows over to their shards, and writes the answers into the table.

Each queue has one handover under way at a time. That keeps its rows in order, and no queue waits for another.
The next is made ready meanwhile, so that the database and the shard work side by side.
"""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import dataclass
from itertools import accumulate, takewhile
from typing import NamedTuple
from weakref import WeakKeyDictionary

from pipeline.base.durations import now_ms
from pipeline.base.repeats import Repeats
from pipeline.client.link import Link, NotStored
from pipeline.client.sender import Admission
from pipeline.errors import PipelineError
from pipeline.logs import plain
from pipeline.outbox.rows import ready_to_send
from pipeline.outbox.table import Head, Table
from pipeline.wire.topics import home_shard
from pipeline_state.commands.outbox import RECENT_MS
from pipeline_state.records.commands import Enqueue
from pipeline_state.records.messages import Reply
from pipeline_state.records.outbox import HandoverRow
from pipeline_state.records.rejections import Rejection, quoted

MOST_ROWS = 1000  # in a handover, and as many marks
PAUSE_SECONDS = 0.25  # for a queue that did not take all of its rows
PATIENCE_SECONDS = 10
_MOST_BYTES = 262_144  # in a handover of more than one row
_WARN_EVERY_SECONDS = 30

log = logging.getLogger("pipeline.outbox")
_warnings = Repeats(_WARN_EVERY_SECONDS)


class _ShardTime(NamedTuple):
    at: int
    heard_at: float


# By shard. They outlast a sender, so that the next one need not begin by asking.
_shard_times: WeakKeyDictionary[Link, dict[int, _ShardTime]] = WeakKeyDictionary()


class _Contents(NamedTuple):
    rows: list[HandoverRow]
    read_after_at: int
    released: list[str]


@dataclass
class _UnderWay:
    contents: _Contents
    reply: Future[Reply]
    sent_at: float
    following: _Contents | None = None  # it may go only if all of these rows are taken


class Handovers:
    """One thread calls `conclude` and `begin` in turn. `wake` is called when an answer has come."""

    def __init__(self, link: Link, table: Table, wake: Callable[[], None]) -> None:
        self._link, self._table, self._wake = link, table, wake
        self._times = _shard_times.setdefault(link, {})
        self._under_way: dict[str, _UnderWay] = {}  # by queue
        self._paused_until: dict[str, float] = {}

    def busy_queues(self) -> set[str]:
        """Those for which `begin` must be given no row now."""
        now = time.monotonic()
        paused = {queue for queue, until in self._paused_until.items() if now < until}
        return paused | {queue for queue, each in self._under_way.items() if each.following is not None}

    def silence(self) -> str | None:
        """Why a handover has long had no answer, if one has not. Any thread may ask."""
        overdue_at = time.monotonic() - PATIENCE_SECONDS
        if any(each.sent_at < overdue_at for each in list(self._under_way.values())):
            return f"{self._link.silence()} If one runs, see that it is newer than 0.1.0."
        return None

    def begin(self, heads: Iterable[Head]) -> None:
        """Sends the pending rows, and releases the marks of those that are sent.

        Before a pending row there must stand every older one that may have its ordering key.
        """
        heads = list(heads)
        if unplaced := [head for head in heads if not head.queue]:
            self._choose_queues(unplaced)
        by_queue: defaultdict[str, list[Head]] = defaultdict(list)
        for head in takewhile(lambda head: head.queue, heads):
            by_queue[head.queue].append(head)
        for queue, own in by_queue.items():
            try:
                self._begin(queue, own)
            except (PipelineError, NotStored) as error:
                # It may be a blob store's, which other queues may not need.
                self._pause(queue, str(error))
        # A pause that is over is remembered for a while, so that the next handover is a small one.
        long_ago = time.monotonic() - PATIENCE_SECONDS
        self._paused_until = {queue: until for queue, until in self._paused_until.items() if until > long_ago}

    def conclude(self) -> None:
        """Writes the answers that have come into the table."""
        for queue in [queue for queue, each in self._under_way.items() if each.reply.done()]:
            under_way = self._under_way.pop(queue)
            try:
                if under_way.reply.exception() is not None:
                    self._follow_up(queue, under_way, taken=0)
                self._conclude(queue, under_way, under_way.reply.result())
            except (PipelineError, NotStored) as error:
                self._pause(queue, str(error))
        if silence := self.silence():
            warn_of_wait(silence)

    def close(self) -> None:
        for each in self._under_way.values():
            each.reply.cancel()
        self._table.close()

    def _choose_queues(self, heads: list[Head]) -> None:
        """Fixes the queues of rows for good, since a second queue would not know their marks."""
        policies, by_queue = self._link.policies(), defaultdict[str, list[str]](list)
        for head in heads:
            by_queue[policies.queue_of(Enqueue(type=head.job_type))].append(head.mark)
        for queue, own in by_queue.items():
            self._table.update({"mark": own, "queue": [""]}, {"queue": queue})
        self._wake()

    def _begin(self, queue: str, heads: list[Head]) -> None:
        under_way = self._under_way.get(queue) or self._send(queue, self._contents_of(queue, heads))
        rows, _, released = under_way.contents
        gone = {*released, *(row.mark for row in rows)}
        may_follow = rows and queue not in self._paused_until
        rest = [head for head in heads if may_follow and head.mark not in gone]
        under_way.following = self._contents_of(queue, rest)

    def _contents_of(self, queue: str, heads: list[Head]) -> _Contents:
        released = [head.mark for head in heads if head.state == "sent"][:MOST_ROWS]
        pending = [head for head in heads if head.state == "pending"]
        # The shard relies on this order: its time is taken first, and the rows are read again after that.
        known = self._times.get(home_shard(queue, self._link.shards))
        if not pending or known is None or time.monotonic() - known.heard_at > RECENT_MS / 2000:
            return _Contents([], 0, released)
        rows = self._read(pending[: 1 if queue in self._paused_until else MOST_ROWS])
        return _Contents(rows, known.at, released)

    def _send(self, queue: str, contents: _Contents) -> _UnderWay:
        reply = self._link.hand_over(queue, *contents)
        self._under_way[queue] = _UnderWay(contents, reply, time.monotonic())
        reply.add_done_callback(lambda _: self._wake())
        return self._under_way[queue]

    def _follow_up(self, queue: str, under_way: _UnderWay, taken: int) -> None:
        if (following := under_way.following) is None:
            return
        if taken < len(under_way.contents.rows):
            for blob in filter(None, (row.job.blob for row in following.rows)):
                self._link.drop_blob(blob)
        elif following.rows or following.released:
            self._send(queue, following)

    def _read(self, heads: list[Head]) -> list[HandoverRow]:
        fitting = sum(total <= _MOST_BYTES for total in accumulate(head.size_bytes for head in heads))
        marks = [head.mark for head in heads[: max(fitting, 1)]]
        admission, now = Admission(self._link), now_ms()
        rows = self._table.rows({"mark": marks})
        return [ready_to_send(row, admission, now) for row in rows if row.state == "pending"]

    def _conclude(self, queue: str, under_way: _UnderWay, reply: Reply) -> None:
        answer, rows, table = reply.handover, under_way.contents.rows, self._table
        assert answer is not None
        self._times[home_shard(queue, self._link.shards)] = _ShardTime(answer.at, time.monotonic())
        self._follow_up(queue, under_way, answer.taken)
        rejected = {each.index: each.rejection for each in answer.rejected}
        if accepted := [row.mark for index, row in enumerate(rows[: answer.taken]) if index not in rejected]:
            table.update({"mark": accepted}, {"state": "sent"})
        for index, rejection in rejected.items():
            self._note_rejection(rows[index], rejection)
        if answer.released:
            table.delete({"mark": under_way.contents.released})
        if reply.rejection is not None:
            where = {"mark": [rows[answer.taken].mark], "state": ["pending"], "reason": [""]}
            table.update(where, {"reason": _reason(reply.rejection)})
            self._pause(queue, reply.rejection.message)
        elif answer.taken < len(rows):  # they were lost on the way, or came too late
            self._paused_until[queue] = time.monotonic() + PAUSE_SECONDS
        elif rows:
            self._paused_until.pop(queue, None)

    def _note_rejection(self, row: HandoverRow, rejection: Rejection) -> None:
        where = {"mark": [row.mark], "state": ["pending"]}
        self._table.update(where, {"state": "rejected", "reason": _reason(rejection)})
        extra = {"event": "outbox_rejected", "job_id": row.job.id, "type": row.job.type}
        log.error(
            "Job %s is rejected, and stays in the outbox: %s", row.job.id, rejection.message, extra=extra
        )

    def _pause(self, queue: str, why: str) -> None:
        self._paused_until[queue] = time.monotonic() + PAUSE_SECONDS
        warn_of_wait(f"Those of queue {quoted(queue)} cannot be sent now: {why}", about=queue)


def warn_of_wait(why: str, about: str | None = None) -> None:
    if _warnings.is_news(about):
        log.warning("Jobs wait in the outbox. %s", why, extra={"event": "outbox_waiting"})


def problem_of(error: Exception) -> str:
    """An error of the database's or of ours, in a line. A driver's further lines may quote a payload."""
    if isinstance(error, PipelineError):
        return str(error)
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"


def _reason(rejection: Rejection) -> str:
    return plain(f"{rejection.reason}: {rejection.message}")
