"""Finds runs of like jobs in a bulk or a report, so that the rules decide only the first of each run.

That job is the model, and its fact is copied for the rest. Nothing here writes a job: `apply_many` does.
The lists of fields name what may differ, so a job that sets a new field goes through the rules.
"""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from pipeline_state.commands.delivery.settling import settle
from pipeline_state.model.blame import FAST_PATH, blame
from pipeline_state.model.recorder import Recorder
from pipeline_state.model.state import INLINE_PAYLOAD_BYTES, State
from pipeline_state.model.workers import Crew, CrewMember
from pipeline_state.records.commands import Enqueue, Outcome
from pipeline_state.records.facts import Fact
from pipeline_state.records.jobs import Job, Receipt
from pipeline_state.records.options import NO_OPTIONS, Options
from pipeline_state.records.texts import MAX_RESULT_BYTES
from pipeline_state.rules.validity import LATEST_INSTANT
from pipeline_state.store import keys

LONG_BACKLOG = 4_000  # with more jobs ready and not offered, a new one is seldom read in the next few steps


def _all_but(record_type: type[Struct], *names: str) -> Callable[[Any], object]:
    """Makes a function that gives a record's other fields, to compare."""
    return attrgetter(*(name for name in record_type.__struct_fields__ if name not in names))


_shared_of_job = _all_but(
    Job,
    *("id", "arrival", "enqueued_at", "ready_at", "send_id", "payload", "custom", "member"),
    *("errors", "worker", "started_at"),  # of earlier attempts
)
_ending_of = _all_but(Outcome, "token", "started_at", "finished_at", "result")
_PLAIN_SUCCESS = _ending_of(Outcome(0, "completed"))
# These options tie a job to no other record, and start no timer.
_ties_of = _all_but(
    Options,
    *("max_attempts", "backoff", "retention", "timeout_ms"),
    *("producer", "parent_id", "traceparent", "tracestate"),
)
_NO_TIES = _ties_of(NO_OPTIONS)


def admit_alike(recorder: Recorder, jobs: list[Enqueue], start: int, id_for: Callable[[int], str]) -> int:
    """Admits the run that follows `jobs[start - 1]`, which the rules have just decided. Returns its end.

    `id_for` gives the id of the job at an index, if it came with none.
    """
    first = jobs[start - 1]
    if start == len(jobs) or not _is_like(jobs[start], first):
        return start
    if (model := _admitted_model(recorder, first, first.id or id_for(start - 1))) is None:
        return start
    state, model_fact = recorder.state, recorder.effects.facts[-1]
    policy, depth = state.policies.for_queue(model.queue), state.queues[model.queue].depth
    most_id_bytes = policy.max_key_bytes
    most_payload_bytes = min(policy.max_payload_bytes, INLINE_PAYLOAD_BYTES)
    room = len(jobs) if policy.max_queue_depth is None else policy.max_queue_depth - depth
    prefix, has_payload, has = keys.job(model.queue, ""), model.payload is not None, state.store.has
    arrival = state.counters.arrival
    facts: dict[str, Fact] = {}  # by id

    for index in range(start, min(len(jobs), start + room)):
        enqueue = jobs[index]
        job_id, payload = id_for(index) if enqueue.id is None else enqueue.id, enqueue.payload
        if not job_id or not job_id.isprintable() or not _is_like(enqueue, first):
            break
        if (payload is None) == has_payload or (payload and len(payload) > most_payload_bytes):
            break
        if len(id_bytes := job_id.encode()) > most_id_bytes or job_id in facts or has(prefix + id_bytes):
            break
        arrival += 1
        facts[job_id] = replace(model_fact, job_id=job_id, arrival=arrival, payload=payload)
    recorder.record_many(list(facts.values()), [])
    backlog = state.queues[model.queue].counts["ready"] - len(state.crews.of(model.queue).out)
    if backlog > LONG_BACKLOG and model.parent is None:  # a group launches only what will soon run
        state.store.leave_on_disk([prefix + job_id.encode() for job_id in facts])
    return start + len(facts)


def settle_all(recorder: Recorder, crew: Crew, worker: CrewMember, outcomes: list[Outcome]) -> None:
    """Settles a report's outcomes in order."""
    index = 0
    while index < len(outcomes):
        outcome, index = outcomes[index], index + 1
        may_run_on = index < len(outcomes) and FAST_PATH not in recorder.culprits
        model = _completing_model(recorder.state, worker, outcome) if may_run_on else None
        settle(recorder, crew, worker, outcome.token, outcome)
        # A job that is retained, or leaves no receipt, is left to the rules.
        if model is not None and isinstance(recorder.state.entry(model.queue, model.id), Receipt):
            try:
                index = _complete_alike(recorder, crew, worker, outcomes, index, model)
            except Exception as error:
                blame(error, FAST_PATH)


def _complete_alike(
    recorder: Recorder, crew: Crew, worker: CrewMember, outcomes: list[Outcome], start: int, model: Job
) -> int:
    """Completes the run that begins at `start`, and returns its end."""
    model_fact, shared, prefix = recorder.effects.facts[-1], _shared_of_job(model), keys.job(model.queue, "")
    entry_at, is_watched = recorder.state.entry_at, recorder.is_watched
    facts: list[Fact] = []
    jobs: list[Job] = []

    for index in range(start, len(outcomes)):
        outcome = outcomes[index]
        number, result = outcome.token, outcome.result
        started_at, finished_at = outcome.started_at, outcome.finished_at
        if (grant := worker.tokens.get(number)) is None or _ending_of(outcome) != _PLAIN_SUCCESS:
            break
        if not started_at or not finished_at or not 0 < started_at <= finished_at <= LATEST_INSTANT:
            break
        token = grant.tokens[number]
        if token.lingering or token.holds or (result and len(result) > MAX_RESULT_BYTES):
            break
        job = entry_at(prefix + token.job_id.encode())
        if type(job) is not Job or _shared_of_job(job) != shared or is_watched(job.queue, job.id):
            break
        crew.drop(worker, number)
        jobs.append(job)
        facts.append(
            replace(model_fact, job_id=job.id, started_at=started_at, finished_at=finished_at, result=result)
        )
    recorder.record_many(facts, jobs)
    return start + len(facts)


def _is_like(enqueue: Enqueue, first: Enqueue) -> bool:
    return replace(first, id=enqueue.id, payload=enqueue.payload) == enqueue


def _admitted_model(recorder: Recorder, enqueue: Enqueue, job_id: str) -> Job | None:
    fact = recorder.effects.facts[-1]
    # Custom maps that compare equal may differ in type: 1, 1.0 and True.
    if fact.fact != "enqueued" or fact.job_id != job_id or enqueue.reply_to is not None or enqueue.custom:
        return None
    job = recorder.state.job(fact.queue or "", fact.job_id or "")
    return job if job is not None and _is_plain(recorder.state, job) else None


def _completing_model(state: State, worker: CrewMember, outcome: Outcome) -> Job | None:
    grant = worker.tokens.get(outcome.token)
    if grant is None or (token := grant.tokens[outcome.token]).key is not None or token.lingering:
        return None
    if _ending_of(outcome) != _PLAIN_SUCCESS or len(outcome.result or b"") > MAX_RESULT_BYTES:
        return None
    job = state.job(grant.queue, token.job_id)
    return job if job is not None and _is_plain(state, job) else None


def _is_plain(state: State, job: Job) -> bool:
    """Whether all that a shard keeps of the job is its record and its place in a lane, and it is to run."""
    return (
        job.key is None
        and job.state == "ready"
        and job.ending is None
        and not job.cancel_requested
        and not job.payload_apart
        and job.journal is None
        and not job.last_watcher
        and _ties_of(job.options) == _NO_TIES
        and job.cohort is None
        and not state.policies.reads_payload(job.type)
        and state.policies.for_queue(job.queue).history_payloads
    )
