"""The parent's side of `links`: launches and cancels an entry's members in slices, and settles them."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from typing import Any

from msgspec import msgpack
from msgspec.structs import replace

from pipeline_state.commands.flows.entries import record_entry
from pipeline_state.commands.flows.waking import wake_flow_of
from pipeline_state.model import journals
from pipeline_state.model.journals import Members, decode_jobs, size_of_ending
from pipeline_state.model.recorder import FACT_BYTES, Recorder, redacted_ending
from pipeline_state.records.commands import Enqueue
from pipeline_state.records.flows import MAX_JOURNAL_BYTES, Ending, Link, LinkAction
from pipeline_state.records.journals import MAX_LAUNCHED, Journal, StoredEntry
from pipeline_state.records.rejections import Rejection

MEMBER_BYTES = FACT_BYTES // 4  # what the work for one member counts for in a step
CANCELLED_WITH_FLOW = "its flow ended"

_FIRST_PAUSE_MS = 250
_LONGEST_PAUSE_MS = 30_000
_TOO_LARGE = Rejection(
    "FlowLimit",
    f"it completed, but a journal may have {MAX_JOURNAL_BYTES:,} bytes, and its result did not fit: "
    "return less, or split the work among child flows",
    limit=MAX_JOURNAL_BYTES,
)

Numbered = Sequence[tuple[int, Enqueue]]


def advance_members(recorder: Recorder, journal: Journal, stored: StoredEntry) -> None:
    """Launches or cancels the members of one part."""
    if stored.next_cancel is None:
        _launch(recorder, journal, stored)
    else:
        _cancel(recorder, journal, stored, stored.next_cancel)


def read_ended(recorder: Recorder, link: Link) -> None:
    state, parent = recorder.state, link.parent
    journal = journals.journal_at(state, link.queue, parent.journal)
    stored = None if journal is None else journals.entry_of(state, journal, parent.entry)
    if journal is None or journal.is_abandoned or stored is None or not stored.has_open_members:
        return
    if stored.generation != parent.generation:
        return
    members = Members(state, journal, stored)
    if len(link.endings) > 1:
        members.read_ahead(one.index for one in link.endings)
    # The first ending of a member counts.
    fresh = {one.index: one for one in reversed(link.endings) if not members.is_settled(one.index)}
    endings = [fresh[index] for index in sorted(fresh)]
    stored = replace(stored, launched=stored.launched - len(endings))
    if stored.next_cancel is not None:
        endings = [_unlaunched(one.index, one) if _has_bounced(one) else one for one in endings]
    elif bounced := [one.index for one in endings if _has_bounced(one)]:
        endings = [one for one in endings if not _has_bounced(one)]
        stored = _paused(stored, bounced, recorder.now)
    elif endings:  # each has left room in its queue
        stored = replace(stored, window=min(MAX_LAUNCHED, stored.window + len(endings)), pauses=0, until=None)
    _settle(recorder, journal, stored, endings)


def send_link(
    recorder: Recorder,
    action: LinkAction,
    members: Members,
    jobs: Iterable[tuple[int, Enqueue]],
    **trace: Any,
) -> None:
    """Sends a link to the shard of each of the jobs' queues."""
    by_queue: dict[str, list[tuple[int, Enqueue]]] = {}
    for numbered in jobs:
        by_queue.setdefault(numbered[1].queue or "", []).append(numbered)
    for queue, theirs in by_queue.items():
        indexes, enqueues = zip(*theirs, strict=True)
        if action in ("cancel", "release"):
            enqueues = tuple(
                Enqueue(id=job.id, type=job.type, queue=queue, blob=job.blob) for job in enqueues
            )
        link = Link(action, members.parent, queue, indexes, msgpack.encode(enqueues), **trace)
        recorder.effects.links.append(link)
        recorder.spend(len(link.jobs))


def part_at(recorder: Recorder, members: Members, stored: StoredEntry, index: int) -> Numbered:
    """The members from `index` to the end of its part."""
    first = stored.parts[bisect_right(stored.parts, index) - 1]
    jobs = decode_jobs(members.part(first))
    recorder.spend(MEMBER_BYTES * len(jobs))
    return list(enumerate(jobs, first))[index - first :]


def launched_among(members: Members, stored: StoredEntry, jobs: Numbered) -> Numbered:
    """Those that are launched and have not settled."""
    bounced = set(stored.bounced)
    return [
        (index, job)
        for index, job in jobs
        if index < stored.next_launch and index not in bounced and not members.is_settled(index)
    ]


def _launch(recorder: Recorder, journal: Journal, stored: StoredEntry) -> None:
    members, room = Members(recorder.state, journal, stored), stored.window - stored.launched
    if stored.bounced:
        bounced = set(stored.bounced)
        jobs = [job for job in part_at(recorder, members, stored, stored.bounced[0]) if job[0] in bounced][
            :room
        ]
        stored = replace(stored, bounced=stored.bounced[len(jobs) :])
    else:
        jobs = list(part_at(recorder, members, stored, stored.next_launch)[:room])
        stored = replace(stored, next_launch=stored.next_launch + len(jobs))
        if stored.generation:
            jobs = [job for job in jobs if not members.is_settled(job[0])]
    trace = {"traceparent": stored.traceparent, "tracestate": stored.tracestate}
    send_link(recorder, "retry" if stored.generation else "start", members, jobs, **trace)
    journals.save_entry(recorder.state, journal, replace(stored, launched=stored.launched + len(jobs)))


def _cancel(recorder: Recorder, journal: Journal, stored: StoredEntry, first: int) -> None:
    members = Members(recorder.state, journal, stored)
    jobs = part_at(recorder, members, stored, first)
    launched = dict(launched_among(members, stored, jobs))
    send_link(recorder, "cancel", members, launched.items())
    endings = [
        _unlaunched(index, Ending(index, "cancelled", job.id or "", queue=job.queue, type=job.type))
        for index, job in jobs
        if index not in launched and not members.is_settled(index)
    ]
    _settle(recorder, journal, replace(stored, next_cancel=first + len(jobs), until=None), endings)


def _unlaunched(index: int, ending: Ending) -> Ending:
    return replace(ending, index=index, state="cancelled", rejection=None, reason=CANCELLED_WITH_FLOW)


def _has_bounced(ending: Ending) -> bool:
    return ending.rejection is not None and ending.rejection.reason == "QueueFull"


def _paused(stored: StoredEntry, bounced: list[int], now: int) -> StoredEntry:
    """Puts members back that found their queue full, and launches no more at once than it has taken."""
    stored = replace(
        stored, bounced=tuple(sorted({*stored.bounced, *bounced})), window=max(1, stored.launched)
    )
    if stored.until is not None:
        return stored
    pause_ms = min(_FIRST_PAUSE_MS << min(stored.pauses, 16), _LONGEST_PAUSE_MS)
    return replace(stored, until=now + pause_ms, pauses=stored.pauses + 1)


def _settle(recorder: Recorder, journal: Journal, stored: StoredEntry, endings: list[Ending]) -> None:
    """Stores the entry with its members' new endings, and wakes the flow if they were the last."""
    if not endings:
        journals.save_entry(recorder.state, journal, stored)
        return
    entry, members = stored.entry, Members(recorder.state, journal, stored)
    kept: list[Ending] = []
    added_bytes, room_bytes = 0, MAX_JOURNAL_BYTES - journal.size_bytes
    for ending in endings:
        if ending.queue == entry.queue and ending.type == entry.type:
            ending = replace(ending, queue=None, type=None)  # noqa: PLW2901
        if stored.generation and (earlier := members.ending(ending.index)) is not None:
            added_bytes -= size_of_ending(earlier.ending)
        size_bytes = size_of_ending(ending)
        kept.append(ending if added_bytes + size_bytes <= room_bytes else _without_texts(ending))
        members.put_ending(ending.index, kept[-1])
        added_bytes += size_bytes if kept[-1] is ending else size_of_ending(kept[-1])
    completed = sum([ending.state == "completed" for ending in kept])
    entry = replace(entry, completed=entry.completed + completed, failed=entry.failed + len(kept) - completed)
    if entry.completed + entry.failed == entry.members:
        entry = replace(entry, state="failed" if entry.failed else "completed", finished_at=recorder.now)
        stored = replace(stored, bounced=(), until=None)
    record_entry(recorder, journal, replace(stored, entry=entry), added_bytes=added_bytes, endings=kept)
    recorder.spend(MEMBER_BYTES * len(kept))
    if entry.state != "open":
        wake_flow_of(recorder, journal)


def _without_texts(ending: Ending) -> Ending:
    """What a full journal keeps of an ending."""
    if ending.result is None:
        return redacted_ending(ending)
    return replace(ending, state="rejected", result=None, rejection=_TOO_LARGE)
