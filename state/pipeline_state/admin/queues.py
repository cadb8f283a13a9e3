"""Sums up queues, and pauses, resumes and closes them."""

from collections.abc import Iterator

from pipeline_state.admin import requests
from pipeline_state.admin.answers import BudgetSummary, QueuePage, QueueSummary
from pipeline_state.admin.visit import BadRequest, Visit, read_cursor, write_cursor
from pipeline_state.budgets.accounts import Balance
from pipeline_state.budgets.charges import Charge
from pipeline_state.records.bookkeeping import Queue
from pipeline_state.records.facts import Fact
from pipeline_state.records.policies import BudgetEntry
from pipeline_state.records.rejections import Rejection, quoted
from pipeline_state.store import keys
from pipeline_state.store.indexes import COHORT_ID_BYTES, LANES, after_priority, id_in_lane
from pipeline_state.views import in_backlog, offered_count, startable

MAX_PRIORITIES = 16  # in each lane, for the oldest wait


def list_queues(visit: Visit, request: requests.ListQueues) -> QueuePage:
    summaries: list[QueueSummary] = []
    for name in visit.queue_names(request.queue, read_cursor(request.cursor, "", str)):
        if visit.allowance.is_spent:
            return QueuePage(queues=summaries, cursor=write_cursor(name))
        summaries.append(visit.allowance.charge_answer(_summary(visit, visit.state.queues[name])))
    return QueuePage(queues=summaries, cursor=None)


def pause_queue(visit: Visit, request: requests.PauseQueue) -> QueueSummary:
    queue = known_queue(visit, request.queue)
    return _summary(visit, queue) if queue.paused else _record(visit, queue, "queue_paused")


def resume_queue(visit: Visit, request: requests.ResumeQueue) -> QueueSummary:
    queue = known_queue(visit, request.queue)
    return _record(visit, queue, "queue_resumed") if queue.paused else _summary(visit, queue)


def delete_queue(visit: Visit, request: requests.DeleteQueue) -> QueueSummary:
    queue = known_queue(visit, request.queue)
    return _summary(visit, queue) if queue.closing else _record(visit, queue, "queue_closing")


def known_queue(visit: Visit, name: str) -> Queue:
    """A declared queue counts even before its first use, so that it can be paused in advance."""
    if name not in visit.state.queues:
        visit.gate.catch_up(visit.now)
        if not visit.state.policies.for_queue(name).declared:
            message = f"there is no queue {quoted(name)}: `pipeline queues` lists them"
            raise BadRequest(Rejection("UnknownQueue", message, queue=name[:16_384]))
        if (rejection := visit.gate.open_queue(name)) is not None:
            raise BadRequest(rejection)
    return visit.state.queues[name]


def _record(visit: Visit, queue: Queue, fact: str) -> QueueSummary:
    visit.journal.record(Fact(fact, visit.now, queue=queue.name, actor=visit.actor, reason=visit.reason))
    return _summary(visit, queue)


def _summary(visit: Visit, queue: Queue) -> QueueSummary:
    crew = visit.state.crews.of(queue.name)
    oldest = min(_ready_times(visit, queue.name), default=None) if in_backlog(visit.state, queue) else None
    return QueueSummary(
        name=queue.name,
        created_at=queue.created_at,
        counts=dict(queue.counts),
        failures=queue.failures,
        startable=startable(visit.state, queue),
        blocked=queue.blocked,
        throttled=sum(queue.throttled.values()),
        offered=offered_count(visit.state, queue),
        oldest_wait_ms=None if oldest is None else max(0, visit.now - oldest),
        workers=len(crew.live_workers(visit.now)),
        paused=queue.paused,
        closing=queue.closing,
        budgets=[
            _budget_summary(visit, queue, one) for one in visit.state.policies.budgets.get(queue.name, ())
        ],
    )


def _budget_summary(visit: Visit, queue: Queue, budget: BudgetEntry) -> BudgetSummary:
    held = visit.state.crews.of(queue.name).in_use.items()
    return BudgetSummary(
        budget=budget,
        in_use=None if budget.period_ms else sum(cost for (name, _), cost in held if name == budget.name),
        available=Balance.of(visit.state, queue.name, Charge(budget, None, 1), visit.now).available,
        throttled=queue.throttled.get(budget.name, 0),
    )


def _ready_times(visit: Visit, queue: str) -> Iterator[int]:
    """Of the first job at each priority, which is the one that arrived first."""
    store = visit.state.store
    for lane in (keys.lane(queue, *lane) for lane in LANES):
        position = store.head(lane).first()
        for _ in range(MAX_PRIORITIES):
            if position is None:
                break
            job = visit.state.known_job(queue, id_in_lane(position))
            visit.allowance.charge_read(job)
            yield job.ready_at
            position = next(store.scan(lane, after_priority(position)), None)
    for number in range(len(LANES) if visit.state.queues[queue].in_cohorts else 0):
        if (position := store.head(keys.open_cohorts(queue, number)).first()) is not None:
            yield visit.state.known_job(queue, id_in_lane(position[:-COHORT_ID_BYTES])).ready_at
