"""Delivery to workers that are a plain consumer group, and state no demand.

Offers are addressed to nobody, one job to a record, and fill a fixed window. Each token has a holder of its
own, so that it has a lease of its own, which runs from the report that says it started.
"""

from msgspec.structs import replace

from pipeline_state.delivery.budgeted_backlog import backlog_of
from pipeline_state.delivery.crew import UNCLAIMED, Crew, Worker
from pipeline_state.delivery.dispatch import offered
from pipeline_state.delivery.reports import granted_lease_ms, learn_rollbacks, note_running
from pipeline_state.delivery.settling import settle
from pipeline_state.journal import FACT_BYTES, Journal
from pipeline_state.lifecycle import WAITING
from pipeline_state.priorities import BUCKETS, bucket_of
from pipeline_state.records.bookkeeping import Grant, Token
from pipeline_state.records.commands import Outcome, Report
from pipeline_state.records.messages import Offer
from pipeline_state.records.policies import MINUTE_MS
from pipeline_state.records.rejections import Rejection, invalid, quoted
from pipeline_state.rules.changes import change
from pipeline_state.rules.outcomes import decide_outcome
from pipeline_state.store import keys

# As long as a ready topic keeps its records. An offer that nobody has started by then is made again.
UNCLAIMED_MS = 60 * MINUTE_MS
_USUAL_LEASE_MS = 30_000


def fill_window(journal: Journal, queue: str, partitions: int) -> None:
    state, crew = journal.state, journal.state.crews.of(queue)
    policy, backlog = state.policies.for_queue(queue), backlog_of(journal, queue)
    while len(crew.out) < policy.window and journal.has_room():
        if (job := backlog.take(BUCKETS, suspects=True, to_start_now=True)) is None:
            return
        state.counters.token += 1
        state.store.put(keys.COUNTERS, state.counters)
        number, payload = state.counters.token, state.payload(job)
        holder = Worker(f"{UNCLAIMED}{number}", UNCLAIMED_MS, journal.now + UNCLAIMED_MS)
        tokens = {number: Token(job.id, job.key, holds=backlog.holds.get(job.id, ()))}
        grant = Grant(number, queue, holder.id, 0, UNCLAIMED_MS, 0, tokens)
        state.store.put(keys.grant(number), grant)
        crew.workers[holder.id] = holder
        crew.hold(holder, grant)
        lease_ms = min(_USUAL_LEASE_MS, policy.max_lease_duration_ms)
        offer = Offer(queue=queue, lease_ms=lease_ms, jobs=[offered(job, payload, number, journal.now)])
        journal.effects.offers.append((bucket_of(job.priority), number % partitions, offer))
        journal.spend(FACT_BYTES + len(payload or b""))


def is_open_report(report: Report) -> bool:
    return report.number == 0


def refuse_addressed(queue: str) -> Rejection:
    return invalid(
        f'queue {quoted(queue)} has delivery = "open", for plain consumers: leave it out of --queues, '
        "or change its policy"
    )


def read_open_report(journal: Journal, report: Report, at: int) -> None:
    if report.queue not in journal.state.queues:
        return
    crew = journal.state.crews.of(report.queue)
    if report.types is not None:
        learn_rollbacks(journal, report.queue, report.types)
    holders = {
        number: worker for worker in crew.workers.values() if _is_holder(worker) for number in worker.tokens
    }
    for running in report.running:
        if (holder := holders.get(running.token)) is not None and running.token in holder.tokens:
            _claim(journal, crew, holder, report, at)
            note_running(journal, crew, holder, running)
    for outcome in report.outcomes:
        if (holder := holders.get(outcome.token)) is not None and outcome.token in holder.tokens:
            _claim(journal, crew, holder, report, at)
            settle(journal, crew, holder, outcome.token, replace(outcome, still_running=False))
            del crew.workers[holder.id]
        elif outcome.outcome == "completed" and outcome.job_id is not None:
            _complete_late(journal, crew, report, outcome)


def _is_holder(worker: Worker) -> bool:
    """As against a worker with addressed offers, from before the queue was opened."""
    return len(worker.tokens) == 1 and worker.id.endswith(f"#{next(iter(worker.tokens))}")


def _claim(journal: Journal, crew: Crew, holder: Worker, report: Report, at: int) -> None:
    [grant] = holder.grants.values()
    del crew.workers[holder.id]
    holder.id = grant.worker = f"{report.worker}#{grant.first_token}"
    holder.lease_ms = grant.lease_ms = granted_lease_ms(journal, report)
    holder.reported_at, holder.deadline = at, at + holder.lease_ms
    crew.workers[holder.id] = holder
    journal.state.store.put(keys.grant(grant.first_token), grant)


def _complete_late(journal: Journal, crew: Crew, report: Report, outcome: Outcome) -> None:
    """The work is done, though its token has lapsed. Running it again would help nobody."""
    state = journal.state
    job = state.job(report.queue, outcome.job_id or "")
    is_open = state.policies.for_queue(report.queue).delivery == "open"
    if job is None or not is_open or job.ending is not None or outcome.token > state.counters.token:
        return
    if (out := crew.out.get(job.id)) is not None:
        holder, number = out
        if _is_holder(holder):
            _claim(journal, crew, holder, report, journal.now)
            settle(journal, crew, holder, number, replace(outcome, token=number, still_running=False))
            del crew.workers[holder.id]
    elif job.state in WAITING:
        job = job if job.state == "ready" else journal.record(change(job, "due", "ready", journal.now))
        if job and (
            fact := decide_outcome(state, job, outcome, f"{report.worker}#{outcome.token}", journal.now)
        ):
            journal.record(fact)
