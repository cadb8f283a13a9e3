"""Rebuilds every job as it was at one instant, from history alone."""

from collections.abc import Iterator
from itertools import chain

from msgspec.msgpack import encode

from pipeline.audit.journals import ReplayedJournals
from pipeline.audit.log import HistoryLog, ReadProgress
from pipeline.audit.reconciling import Difference
from pipeline.audit.replaying import KNOWN_FACTS, Replayed, ReplayedJobs, UnknownFact, decode_replayed, key_of
from pipeline.audit.scratch import Scratch
from pipeline.audit.selection import Selection
from pipeline_state.records.lifecycle import JOURNAL_FACTS
from pipeline_state.store import keys

_MOST_FLAWS_KEPT = 100


class Replay:
    """Yields the jobs by queue, oldest first. It raises `UnknownFact` before it yields any.

    The attributes are complete by the time that the first job comes.
    """

    def __init__(self, log: HistoryLog, selection: Selection, at: int | None, progress: ReadProgress) -> None:
        self._log, self._selection, self._at, self._progress = log, selection, at, progress
        self.facts = 0
        self.flaws: list[Difference] = []  # the first places where history contradicts itself
        self.flaw_count = 0
        self.blind_jobs = 0  # they might have matched, but their payload is not in history

    def __iter__(self) -> Iterator[Replayed]:
        with Scratch() as chosen:
            for number, replayed in enumerate(self.unordered()):
                job = replayed.job
                place = job.queue.encode() + b"\0" + job.arrival.to_bytes(8, signed=True) + number.to_bytes(8)
                chosen.put(place, encode(replayed))
            yield from (decode_replayed(item[1]) for item in chosen.items())

    def unordered(self) -> Iterator[Replayed]:
        """Gives each job as soon as it is settled, which is quicker, and needs less disk."""
        self.facts = self.flaw_count = self.blind_jobs = 0
        self.flaws = []
        selection = self._selection
        ranges = self._log.ranges(selection.wanted.queues)
        ends = None if self._at is None else self._log.offsets_at(ranges, self._at + 1)
        size = sum((ends[shard] if ends else span.stop) - span.start for shard, span in ranges.items())
        self._progress.begin("Replaying", size)
        for shard, span in ranges.items():
            for replayed in self._jobs_of(shard, span):
                if not selection.needs_job or selection.matches(replayed):
                    yield replayed
                else:
                    self.blind_jobs += selection.is_blind_to(replayed)

    def _jobs_of(self, shard: int, span: range) -> Iterator[Replayed]:
        with Scratch() as scratch, Scratch() as entries:
            jobs = ReplayedJobs(scratch, has_aged=span.start > 0)
            journals = ReplayedJournals(entries, keeps_endings=False)
            for replayed in chain(self._apply(jobs, journals, shard, span), _kept(jobs)):
                if journals.has(key := keys.job(replayed.job.queue, replayed.job.id)):
                    replayed.entries = journals.entries(key)
                    journals.forget(key)
                yield replayed

    def _apply(
        self, jobs: ReplayedJobs, journals: ReplayedJournals, shard: int, span: range
    ) -> Iterator[Replayed]:
        """Applies a shard's facts, and gives the jobs that they remove."""
        fact_of, covers, at = self._log.fact_of, self._selection.covers, self._at
        for message in self._log.messages({shard: span}, progress=self._progress):
            fact = fact_of(message)
            if at is not None and fact.at > at:
                return
            if fact.fact not in KNOWN_FACTS:
                raise UnknownFact(fact, shard, message.offset() or 0)
            self.facts += 1
            if not covers(fact):
                continue
            if fact.sequence is None:
                if fact.fact in JOURNAL_FACTS:
                    journals.apply(key_of(fact), fact)
                continue
            replayed, flaw = jobs.apply(fact)
            if flaw is not None:
                self._note(Difference(shard=shard, queue=fact.queue, job_id=fact.job_id, message=flaw))
            if replayed is not None and replayed.removed:
                yield replayed

    def _note(self, flaw: Difference) -> None:
        self.flaw_count += 1
        if len(self.flaws) < _MOST_FLAWS_KEPT:
            self.flaws.append(flaw)


def _kept(jobs: ReplayedJobs) -> Iterator[Replayed]:
    """Looks at the jobs only once it is read."""
    yield from (replayed for _, replayed in jobs.items())
