"""Finds what meets a filter, in one pass over history: facts in order of time, or whole timelines."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from heapq import merge
from itertools import groupby
from struct import Struct

from msgspec.msgpack import Decoder, encode
from msgspec.structs import replace

from pipeline.audit.log import CLOCK_SLACK_MS, Entry, HistoryLog, Ranges, ReadProgress
from pipeline.audit.replaying import FIRST_FACTS, KNOWN_FACTS, ReplayedJobs, advance, key_of
from pipeline.audit.scratch import Scratch
from pipeline.audit.selection import Selection
from pipeline.audit.timelines import Timeline
from pipeline_state.records.facts import Fact

# A timeline's rank: the time, shard and offset of its first fact.
_RANK = Struct(">QIQ")
_decode_entry = Decoder(Entry).decode


@dataclass(frozen=True)
class Window:
    """Chooses facts by name and by time. Both ends are included."""

    names: Collection[str] | None = None
    since: int | None = None
    until: int | None = None

    def holds(self, fact: Fact) -> bool:
        return (
            (self.names is None or fact.fact in self.names)
            and (self.since is None or fact.at >= self.since)
            and (self.until is None or fact.at <= self.until)
        )


def list_facts(log: HistoryLog, selection: Selection, window: Window, *, follow: bool) -> Iterator[Entry]:
    ranges = whole = log.ranges(selection.wanted.queues)
    if window.since is not None and not selection.needs_job:
        starts = log.offsets_at(whole, window.since - CLOCK_SLACK_MS)
        ranges = {shard: range(starts[shard], span.stop) for shard, span in whole.items()}
    with Scratch() as scratch, closing(entry for entry in _read(log, ranges, window, follow)) as everything:
        entries: Iterable[Entry] = (entry for entry in everything if selection.covers(entry.fact))
        if selection.needs_job:
            entries = _of_matching_jobs(entries, selection, ReplayedJobs(scratch, has_aged=True))
        yield from (entry for entry in entries if window.holds(entry.fact))


def _read(log: HistoryLog, ranges: Ranges, window: Window, follow: bool) -> Iterator[Entry]:
    with ExitStack() as readers:
        shards = [
            readers.enter_context(closing(entry for entry in _shard(log, shard, span, window.until)))
            for shard, span in ranges.items()
        ]
        yield from merge(*shards, key=lambda entry: entry.fact.at)
    if follow:
        for batch in log.batches_to_come({shard: span.stop for shard, span in ranges.items()}):
            yield from map(log.entry_of, batch)


def _shard(log: HistoryLog, shard: int, span: range, until: int | None) -> Iterator[Entry]:
    for entry in map(log.entry_of, log.messages({shard: span})):
        if until is not None and entry.fact.at > until + CLOCK_SLACK_MS:
            return
        yield entry


def _of_matching_jobs(entries: Iterable[Entry], selection: Selection, jobs: ReplayedJobs) -> Iterator[Entry]:
    """The facts that leave their job matching."""
    for entry in entries:
        fact = entry.fact
        if fact.sequence is not None and fact.fact in KNOWN_FACTS:
            replayed, _ = jobs.apply(fact)
        else:
            replayed = jobs.get(key_of(fact))
        if replayed is not None and selection.matches(replayed):
            yield entry


class TimelineSearch:
    """Yields the timelines of the jobs that match, and have a fact in the window. Oldest come first.

    Afterwards, `blind_jobs` counts those that might have matched, but whose payload is not in history.
    """

    def __init__(self, log: HistoryLog, selection: Selection, window: Window, progress: ReadProgress) -> None:
        self._log, self._selection, self._window, self._progress = log, selection, window, progress
        self.blind_jobs = 0

    def __iter__(self) -> Iterator[Timeline]:
        with Scratch() as kept:
            self._gather(kept)
            for _, items in groupby(kept.items(), key=lambda item: item[0][: _RANK.size]):
                entries = [_decode_entry(value) for _, value in items]
                timeline = Timeline(entries[0].fact.job_id or "")
                for entry in entries:
                    timeline.add(entry)
                if is_wanted(timeline, self._selection, self._window):
                    yield timeline

    def _gather(self, kept: Scratch) -> None:
        self.blind_jobs = 0
        ranges = self._log.ranges(self._selection.wanted.queues)
        self._progress.begin("Searching history", sum(map(len, ranges.values())))
        with Scratch() as ranks:
            for message in self._log.messages(ranges, progress=self._progress):
                fact = self._log.fact_of(message)
                if fact.job_id is not None and self._selection.covers(fact):
                    self._keep(Entry(fact, message.partition() or 0, message.offset() or 0), ranks, kept)

    def _keep(self, entry: Entry, ranks: Scratch, kept: Scratch) -> None:
        fact = entry.fact
        key = key_of(fact)
        rank = None if fact.fact in FIRST_FACTS else ranks.get(key)
        if rank is None:
            if self._begins_candidate(fact):
                rank = _RANK.pack(max(fact.at, 0), entry.shard, entry.offset)
            ranks.put(key, rank)
        if rank is not None:
            kept.put(rank + entry.offset.to_bytes(8), encode(entry))

    def _begins_candidate(self, fact: Fact) -> bool:
        if not self._selection.needs_beginning:
            return True
        new_job = advance(None, fact, has_aged=True)[0] if fact.fact in FIRST_FACTS else None
        if new_job is None:
            return False
        self.blind_jobs += self._selection.is_blind_to(new_job)
        return self._selection.may_come_to_match(new_job.job)


def is_wanted(timeline: Timeline, selection: Selection, window: Window) -> bool:
    """Whether a timeline matches. A batch does as it ended up, or as any one contribution was sent."""
    if not any(window.holds(entry.fact) for entry in timeline.entries):
        return False
    replayed = timeline.replayed
    if not selection.needs_job or replayed is None:
        return not selection.needs_job
    sent = (entry.fact for entry in timeline.entries if entry.fact.fact in (*FIRST_FACTS, "folded"))
    jobs = (replace(replayed.job, payload=fact.payload, custom=fact.custom) for fact in sent)
    return selection.matches(replayed) or any(selection.matches(replace(replayed, job=job)) for job in jobs)
