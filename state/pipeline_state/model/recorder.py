"""Records facts: applies each one, and gathers what must be sent because of it."""

from collections.abc import Callable, Container, Iterator, Mapping
from typing import Any

from msgspec.msgpack import Decoder
from msgspec.structs import replace

from pipeline_state.model.apply import apply, apply_many, delay_tier_ms
from pipeline_state.model.blame import Subject
from pipeline_state.model.evolve import is_removed_by
from pipeline_state.model.state import State
from pipeline_state.model.views import job_view
from pipeline_state.records.commands import Origin, WakeUp
from pipeline_state.records.effects import Effects, Refused
from pipeline_state.records.facts import Fact
from pipeline_state.records.flows import Ending
from pipeline_state.records.jobs import Job, Parent
from pipeline_state.records.messages import JobView
from pipeline_state.records.rejections import Rejection
from pipeline_state.store import keys

STEP_BYTES = 4 * 1024 * 1024
# What a fact counts for, besides its payload. This also bounds a step in records.
FACT_BYTES = 1024
# Like facts are so quick that, at the full count, a step of them would spend much of its time committing.
_ALIKE_FACT_BYTES = FACT_BYTES // 2

_LETTER = Decoder(JobView)


class Recorder:
    def __init__(self, state: State, now: int) -> None:
        self.state = state
        self.now = now
        self.effects = Effects()
        self.dead_letters = DeadLetters(state)
        self.deliverable: Mapping[str, int] = {}  # the queues whose topics work, and their partitions
        self.has_links = True  # whether that topic exists
        self.on_changed: Callable[[Job], None] = lambda _: None
        self.is_watched: Callable[[str, str], bool] = lambda _queue, _id: False  # by `on_changed`
        # For a flow, a flow's child, or a job that a flow watches.
        self.on_linked: Callable[[Fact, Job], None] = lambda _fact, _job: None
        self.on_children_completed: Callable[[Parent, list[Fact], list[Job]], None] = lambda *_: None
        self.room_bytes = STEP_BYTES
        self.culprits: Container[Subject] = ()  # what rules have raised for, and must leave alone

    def record(self, fact: Fact) -> Job | None:
        """Applies a fact and gathers its effects. Returns what `apply` does."""
        # A job that is not kept takes its payload with it, and its dead letter needs that.
        payload = self._payload_of(fact) if fact.fact == "dead" else None
        job = apply(self.state, fact)
        is_public = fact.queue is None or self.state.policies.for_queue(fact.queue).history_payloads
        self.effects.facts.append(fact if is_public else redacted_fact(fact))
        self.room_bytes -= FACT_BYTES + len(fact.payload or fact.result or payload or b"")
        if job is None:
            return None
        if job.errors:
            self.room_bytes -= _trace_bytes(job)
        if job.in_delay_topic and (tier_ms := delay_tier_ms(fact)) is not None:
            self.effects.wake_ups.append(
                (tier_ms, WakeUp(job.queue, job.id, job.sequence, fact.at + tier_ms))
            )
        if fact.fact == "dead":
            whole = replace(job, payload=payload, payload_apart=False)
            self.dead_letters.post(whole, self.effects, is_deliverable=job.queue in self.deliverable)
        self.on_changed(job)
        if job.journal is not None or job.parent is not None or job.last_watcher:
            self.on_linked(fact, job)
        # A child's blob goes with its parent's journal, since a retry would need it.
        if job.options.blob is not None and job.parent is None and is_removed_by(fact):
            self.effects.unused_blobs.append(job.options.blob.name)
        return job

    def record_many(self, facts: list[Fact], jobs: list[Job]) -> None:
        """Records a run of like facts, which send only themselves and endings. See `apply_many`."""
        if not facts:
            return
        apply_many(self.state, facts, jobs)
        self.effects.facts += facts
        if jobs and (parent := jobs[0].parent) is not None:
            self.on_children_completed(parent, facts, jobs)
        self.room_bytes -= _ALIKE_FACT_BYTES * len(facts)
        self.room_bytes -= sum([len(fact.payload or fact.result or b"") for fact in facts])
        self.room_bytes -= sum([_trace_bytes(job) for job in jobs if job.errors])

    def reject_record(self, rejection: Rejection, origin: Origin, **fields: Any) -> None:
        """Records the rejection of a record that is no enqueue, and sends that record to `rejected`."""
        self.record(fact := Fact("rejected", self.now, rejection=rejection, **fields))
        self.effects.refused.append(Refused(fact, origin))

    def has_room(self) -> bool:
        """Whether the step should take on more work. What it leaves is the next step's."""
        return self.room_bytes > 0

    def spend(self, size_bytes: int) -> None:
        self.room_bytes -= size_bytes

    def _payload_of(self, fact: Fact) -> bytes | None:
        return self.state.payload(self.state.known_job(fact.queue or "", fact.job_id or ""))


def _trace_bytes(job: Job) -> int:
    """What a job's errors count for, whenever a fact changes it."""
    return sum(len(error.trace) for error in job.errors)


def redacted_fact(fact: Fact) -> Fact:
    # A completed job's reason is a warning, which may quote its result.
    reason = None if fact.fact == "completed" else fact.reason
    error = fact.error and replace(fact.error, message="", trace="")
    progress = fact.progress and replace(fact.progress, message=None)
    entry = fact.entry and replace(
        fact.entry, result=None, endings=tuple(map(redacted_ending, fact.entry.endings))
    )
    redacted = replace(
        fact, payload=None, result=None, error=error, reason=reason, progress=progress, entry=entry
    )
    return fact if redacted == fact else replace(redacted, redacted=True)


def redacted_ending(ending: Ending) -> Ending:
    return replace(ending, result=None, error=ending.error and replace(ending.error, message=""))


class DeadLetters:
    """Sends dead letters, or keeps them in the store while their queue's topics do not work."""

    def __init__(self, state: State) -> None:
        self._state = state
        self.waiting_queues = {name for name in state.queues if next(self._stored(name), None)}

    def post(self, job: Job, effects: Effects, *, is_deliverable: bool) -> None:
        letter = job_view(self._state, job, with_payload=True)
        if is_deliverable:
            effects.dead_letters.append(letter)
        elif not self._state.queues[job.queue].closing:
            key = keys.dead_letters(job.queue) + self._state.next_arrival().to_bytes(8)
            self._state.store.put(key, letter)
            self.waiting_queues.add(job.queue)

    def release(self, queue: str) -> Iterator[JobView]:
        """Takes waiting letters out of the store, oldest first, for as long as the caller reads."""
        for key, letter in self._stored(queue):
            self._state.store.put(key, None)
            yield letter
        self.waiting_queues.discard(queue)

    def _stored(self, queue: str) -> Iterator[tuple[bytes, JobView]]:
        return self._state.store.committed(keys.dead_letters(queue), _LETTER)
