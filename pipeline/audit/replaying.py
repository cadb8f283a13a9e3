"""Rebuilds jobs from their facts. It copes with a missing beginning, or a gap."""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.msgpack import Decoder, encode
from msgspec.structs import replace

from pipeline.audit.imported import imported_job
from pipeline.audit.log import UNREADABLE
from pipeline.audit.scratch import Scratch
from pipeline.errors import PipelineError
from pipeline_state.model.evolve import evolve, is_removed_by
from pipeline_state.records.facts import Fact, replaces_payload
from pipeline_state.records.flows import Entry
from pipeline_state.records.jobs import Job
from pipeline_state.records.lifecycle import FACT_NAMES, TRANSITIONS, BrokenInvariant
from pipeline_state.records.rejections import quoted
from pipeline_state.store import keys

KNOWN_FACTS = frozenset[str](FACT_NAMES)
FIRST_FACTS = ("enqueued", "imported")  # of a job

_MOST_NEW_JOBS = 20_000
_SMALL_PAYLOAD_BYTES = 512


class UnknownFact(PipelineError):
    """Replay met a fact that this release does not know. All that follows may depend on it."""

    def __init__(self, fact: Fact, shard: int, offset: int) -> None:
        what = f"the fact {quoted(fact.fact)}, which this release does not know"
        if fact.fact == UNREADABLE:
            what = f"a record that cannot be read ({fact.reason})"
        super().__init__(
            f"Offset {offset} of shard {shard}'s history holds {what}. Replay cannot pass it: use the "
            "release that the processors run, or replay to an earlier time."
        )


class Replayed(Struct, array_like=True, gc=False):
    """A job, as history alone describes it."""

    job: Job
    partial: bool = False  # some of its facts are gone, so `job` lacks whatever only they said
    removed: bool = False  # it was deleted, or its retention was over, so that only history still knew it
    redacted: bool = False  # its payload, result or error texts were kept out of history
    lacks_payload: bool = False  # its payload was, or for a batch a part of it
    entries: tuple[Entry, ...] = ()  # a flow's journal, without its members' endings. Only `Replay` sets it


decode_replayed = Decoder(Replayed).decode


class ReplayedJobs:
    """One shard's jobs as its facts are applied, until they are removed. They have the store's keys."""

    def __init__(self, scratch: Scratch, *, has_aged: bool) -> None:
        self._jobs = scratch
        self._has_aged = has_aged
        # Most jobs are removed by their second fact, and soon. Small ones wait for it without being encoded.
        self._new_jobs: dict[bytes, Replayed] = {}

    def apply(self, fact: Fact) -> tuple[Replayed | None, str | None]:
        """Applies a fact that has a sequence number, and returns what `advance` does."""
        key = key_of(fact)
        new_job = self._new_jobs.pop(key, None)
        before = new_job or self.get(key)
        after, flaw = advance(before, fact, has_aged=self._has_aged)
        if after is None or after.removed:
            if new_job is None:
                self._jobs.put(key, None)
        elif before is None and _is_small(fact):
            self._new_jobs[key] = after
            if len(self._new_jobs) > _MOST_NEW_JOBS:
                self._store_new_jobs()
        else:
            self._jobs.put(key, encode(after))
        return after, flaw

    def get(self, key: bytes) -> Replayed | None:
        return self._jobs.read(key, decode_replayed) or self._new_jobs.get(key)

    def items(self) -> Iterator[tuple[bytes, Replayed]]:
        self._store_new_jobs()
        return ((key, decode_replayed(value)) for key, value in self._jobs.items())

    def _store_new_jobs(self) -> None:
        for key, new_job in self._new_jobs.items():
            self._jobs.put(key, encode(new_job))
        self._new_jobs.clear()


def _is_small(fact: Fact) -> bool:
    return fact.sequence == 1 and fact.custom is None and len(fact.payload or b"") <= _SMALL_PAYLOAD_BYTES


def key_of(fact: Fact) -> bytes:
    return keys.job(fact.queue or "", fact.job_id or "")


def advance(before: Replayed | None, fact: Fact, *, has_aged: bool) -> tuple[Replayed | None, str | None]:
    """The job after a fact that has a sequence number, and what is wrong with that fact, if anything.

    If older history `has_aged` out, a job may start in the middle.
    """
    try:
        earlier = None if before is None else before.job
        job = imported_job(fact) if fact.fact == "imported" else evolve(earlier, fact)
    except (BrokenInvariant, LookupError, ValueError):
        is_excused = before is None and has_aged and (fact.sequence or 0) > 1
        return _resumed(before, fact), None if is_excused else _flaw(before, fact)
    if before is not None and fact.fact in FIRST_FACTS:
        return _after(None, job, fact, False), f"it is {fact.fact} again while it is {before.job.state}"
    return _after(before, job, fact, before is not None and before.partial), None


def _after(before: Replayed | None, job: Job, fact: Fact, is_partial: bool) -> Replayed:
    if replaces_payload(fact) and fact.payload is not None:
        return Replayed(job, is_partial, redacted=before is not None and before.redacted)
    if not (fact.redacted or (before is not None and before.redacted)):
        return Replayed(job, is_partial, is_removed_by(fact))
    lacks_payload = (fact.redacted and fact.encoding is not None) or bool(before and before.lacks_payload)
    return Replayed(job, is_partial, is_removed_by(fact), True, lacks_payload)


def _resumed(before: Replayed | None, fact: Fact) -> Replayed | None:
    """The job after a gap, from the state that every fact names. So one gap is one flaw."""
    sources = TRANSITIONS.get(fact.fact, ((), ()))[0]
    if not sources or None in (fact.queue, fact.job_id, fact.type) or fact.state is None:
        return before
    if before is not None and (fact.sequence or 0) <= before.job.sequence:
        return before
    state = fact.state if fact.state in sources else sources[0]
    # 0 stands for what nobody knows. Views of a partial job leave it out.
    blank = Job(fact.queue or "", fact.job_id or "", fact.type or "", state, 0, 0, 0, 0, 0)
    assumed = replace(before.job if before else blank, state=state, sequence=(fact.sequence or 0) - 1)
    try:
        job = evolve(assumed, fact)
    except (BrokenInvariant, ValueError):
        return before
    return _after(before, job, fact, True)


def _flaw(before: Replayed | None, fact: Fact) -> str:
    this, last = f"its fact {fact.sequence} ({fact.fact})", 0 if before is None else before.job.sequence
    if (fact.sequence or 0) > last + 1:
        first, final = last + 1, (fact.sequence or 0) - 1
        missing = f"fact {first} is" if first == final else f"facts {first} to {final} are"
        return f"{missing} missing before {this}"
    if (fact.sequence or 0) <= last:
        return f"{this} comes after its fact {last}"
    return f"{this} cannot take it from {before.job.state if before else 'nothing'} to {fact.state}"
