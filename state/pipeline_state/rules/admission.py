"""What becomes of an enqueue that has passed its checks: a duplicate, a replacement, a fold, or a new job."""

from msgspec.structs import replace

from pipeline_state.model import uniqueness
from pipeline_state.model.receipts import is_rejected
from pipeline_state.model.state import State
from pipeline_state.payloads.folding import fold, open_batch
from pipeline_state.records.commands import Enqueue, Origin
from pipeline_state.records.facts import Fact
from pipeline_state.records.jobs import Job, Receipt
from pipeline_state.records.options import NO_OPTIONS, Options
from pipeline_state.records.policies import QueuePolicy
from pipeline_state.records.rejections import Rejection, quoted
from pipeline_state.rules.changes import change
from pipeline_state.rules.interventions import reschedule
from pipeline_state.rules.limits import due_at
from pipeline_state.rules.validity import is_plain, options_in

MAX_NAME_CHARACTERS = 16_384
_STORED = frozenset(Options.__struct_fields__)


def admit(state: State, enqueue: Enqueue, job_id: str, policy: QueuePolicy, origin: Origin, now: int) -> Fact:
    queue = state.queues[policy.name]
    if queue.closing:
        message = f"queue {quoted(queue.name)} is being deleted: enqueue again once it is gone"
        return reject(enqueue, job_id, queue.name, Rejection("QueueClosing", message, queue=queue.name), now)
    if (existing_id := _existing_id(state, enqueue, job_id, queue.name, now)) is not None:
        return _duplicate(state, enqueue, job_id, queue.name, existing_id, now)
    if enqueue.unique_key is not None and (
        holder := uniqueness.unique_holder(state, queue.name, enqueue.type, enqueue.unique_key)
    ):
        if enqueue.on_duplicate == "replace" and uniqueness.is_queued(state, holder):
            return _replacement(holder, enqueue, job_id, origin.at, now)
        return _duplicate(state, enqueue, job_id, queue.name, holder.id, now)
    if enqueue.batch is not None:
        first, key = open_batch(enqueue.payload, enqueue.encoding, enqueue.batch)
        enqueue = replace(enqueue, payload=first.payload, batch=replace(enqueue.batch, key=key))
        if folded := _fold(state, enqueue, job_id, key, policy, origin.at, now):
            return folded
    if policy.max_queue_depth is not None and queue.depth >= policy.max_queue_depth:
        return reject(enqueue, job_id, queue.name, queue_full(policy), now)

    plain = enqueue.parent_id is None and is_plain(enqueue)
    ready_at = origin.at if plain else due_at(enqueue, origin.at)
    return Fact(
        "enqueued",
        now,
        job_id,
        queue.name,
        enqueue.type,
        1,
        "scheduled" if ready_at > max(now, origin.at) else "ready",
        policy.default_priority if enqueue.priority is None else enqueue.priority,
        state.counters.arrival + 1,
        origin.at,
        None if ready_at == origin.at else ready_at,
        enqueue.send_id,
        enqueue.payload,
        enqueue.encoding,
        enqueue.key,
        enqueue.custom or None,
        None if plain and origin.traceparent is None else _options(enqueue, origin, ready_at),
    )


def reject(enqueue: Enqueue, job_id: str, queue: str, rejection: Rejection, now: int) -> Fact:
    # The names may be why it was rejected, so they are cut to what any record can hold.
    job_id, queue, job_type = (name[:MAX_NAME_CHARACTERS] for name in (job_id, queue, enqueue.type))
    return Fact("rejected", now, job_id, queue, job_type, send_id=enqueue.send_id, rejection=rejection)


def queue_full(policy: QueuePolicy) -> Rejection:
    message = (
        f"queue {quoted(policy.name)} allows {policy.max_queue_depth:,} unfinished jobs: "
        "enqueue again later, add workers, or raise max_queue_depth"
    )
    return Rejection("QueueFull", message, queue=policy.name, limit=policy.max_queue_depth)


def _existing_id(state: State, enqueue: Enqueue, job_id: str, queue: str, now: int) -> str | None:
    if (entry := state.entry(queue, job_id)) is not None and not is_rejected(entry):
        return (entry.joined_id if isinstance(entry, Receipt) else None) or job_id
    if enqueue.idempotency_key is not None:
        return uniqueness.idempotent_job_id(state, queue, enqueue.type, enqueue.idempotency_key, now)
    return None


def _replacement(job: Job, enqueue: Enqueue, job_id: str, sent_at: int, now: int) -> Fact:
    """Gives the waiting job the newcomer's payload and time, and the expiry that counts from that time."""
    ready_at = due_at(enqueue, sent_at)
    options = Options(
        expires_at=_expiry(enqueue, ready_at), blob=enqueue.blob, idempotency_key=enqueue.idempotency_key
    )
    return reschedule(
        job,
        ready_at,
        now,
        payload=enqueue.payload,
        encoding=enqueue.encoding,
        options=None if options == NO_OPTIONS else options,
        related_id=job_id,
        redacted=enqueue.payload is not None,  # see `replaces_payload`
    )


def duplicate_after(replacement: Fact, enqueue: Enqueue) -> Fact:
    """Answers for the newcomer of a replacement, whose id gets no job."""
    return Fact(
        "duplicate",
        replacement.at,
        replacement.job_id,
        replacement.queue,
        replacement.type,
        state=replacement.state,
        send_id=enqueue.send_id,
        related_id=replacement.related_id,
        reason="the job took its payload and time",
    )


def _duplicate(state: State, enqueue: Enqueue, job_id: str, queue: str, existing_id: str, now: int) -> Fact:
    existing = state.entry(queue, existing_id)
    return Fact(
        "duplicate",
        now,
        existing_id,
        queue,
        enqueue.type,
        state=None if existing is None else existing.state,
        send_id=enqueue.send_id,
        related_id=job_id,
    )


def _fold(
    state: State, enqueue: Enqueue, job_id: str, key: str, policy: QueuePolicy, sent_at: int, now: int
) -> Fact | None:
    job = uniqueness.open_batch_job(state, policy.name, enqueue.type, key)
    if job is None or job.options.batch is None or enqueue.batch is None:
        return None
    if (job.encoding, job.key, job.options.batch.path) != (enqueue.encoding, enqueue.key, enqueue.batch.path):
        return None
    # One that asks for another wait starts a batch of its own, or it would run early or late.
    ready_at = due_at(replace(enqueue, batch=job.options.batch), sent_at)
    is_due_alike = ready_at == job.ready_at or max(ready_at, job.ready_at) <= now
    if not is_due_alike and ready_at - sent_at != job.ready_at - job.enqueued_at:
        return None
    joined = fold(state.payload(job) or b"", enqueue.payload or b"", job.encoding, job.options.batch)
    if joined.items > job.options.batch.limit or len(joined.payload) > policy.max_payload_bytes:
        return None
    return change(
        job,
        "folded",
        job.state,
        now,
        payload=enqueue.payload,
        encoding=enqueue.encoding,
        custom=enqueue.custom or None,
        options=enqueue.idempotency_key and Options(idempotency_key=enqueue.idempotency_key),
        send_id=enqueue.send_id,
        related_id=job_id,
    )


def _expiry(enqueue: Enqueue, ready_at: int) -> int | None:
    return enqueue.expires_at if enqueue.expires_in_ms is None else ready_at + enqueue.expires_in_ms


def _options(enqueue: Enqueue, origin: Origin, ready_at: int) -> Options | None:
    """What the job keeps: each field of the enqueue that `Options` has too, and the trace context."""
    given = {name: value for name, value in options_in(enqueue).items() if name in _STORED and value != ()}
    given["expires_at"] = _expiry(enqueue, ready_at)
    options = Options(**given, traceparent=origin.traceparent, tracestate=origin.tracestate)
    return None if options == NO_OPTIONS else options
