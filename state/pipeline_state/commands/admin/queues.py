"""Sums up queues, and pauses, resumes and closes them."""

from collections.abc import Iterator
from itertools import chain, islice

from pipeline_state.commands.admin.call import BadRequest, Call, read_cursor, write_cursor
from pipeline_state.commands.admin.waits import is_dead_holder
from pipeline_state.commands.admin.walk import lane_fronts
from pipeline_state.model.budgets.accounts import Balance, Charge
from pipeline_state.model.ordering_keys import line_of
from pipeline_state.model.views import in_backlog, offered_count, startable
from pipeline_state.model.workers import Crew
from pipeline_state.records import requests
from pipeline_state.records.answers import BudgetSummary, QueuePage, QueueSummary
from pipeline_state.records.bookkeeping import Queue
from pipeline_state.records.facts import Fact
from pipeline_state.records.jobs import Job, JobState
from pipeline_state.records.lifecycle import FactName
from pipeline_state.records.policies import BudgetEntry
from pipeline_state.records.rejections import Rejection, quoted
from pipeline_state.store import keys
from pipeline_state.store.indexes import COHORT_ID_BYTES, LANES, id_in_lane, number_and_rest

MAX_PRIORITIES = 16  # in each lane, for the oldest wait
MAX_LOOKED_AT = 100  # of the oldest dead jobs, and of the oldest that are held, for keys that are stuck
MAX_PER_VALUES = 1_000


def list_queues(call: Call, request: requests.ListQueues) -> QueuePage:
    summaries: list[QueueSummary] = []
    for name in call.queue_names(request.queue, read_cursor(request.cursor, "", str)):
        if call.allowance.is_spent:
            return QueuePage(queues=summaries, cursor=write_cursor(name))
        summaries.append(call.allowance.charge_answer(_summary(call, call.state.queues[name])))
    return QueuePage(queues=summaries, cursor=None)


def pause_queue(call: Call, request: requests.PauseQueue) -> QueueSummary:
    queue = known_queue(call, request.queue)
    return _summary(call, queue) if queue.paused else _record(call, queue, "queue_paused")


def resume_queue(call: Call, request: requests.ResumeQueue) -> QueueSummary:
    queue = known_queue(call, request.queue)
    return _record(call, queue, "queue_resumed") if queue.paused else _summary(call, queue)


def delete_queue(call: Call, request: requests.DeleteQueue) -> QueueSummary:
    queue = known_queue(call, request.queue)
    return _summary(call, queue) if queue.closing else _record(call, queue, "queue_closing")


def known_queue(call: Call, name: str) -> Queue:
    """A declared queue counts even before its first use, so that it can be paused in advance."""
    if name not in call.state.queues:
        call.keeper.catch_up(call.now)
        if not call.state.policies.for_queue(name).declared:
            message = f"there is no queue {quoted(name)}: `pipeline queues` lists them"
            raise BadRequest(Rejection("UnknownQueue", message, queue=name[:16_384]))
        if (rejection := call.keeper.open_queue(name)) is not None:
            raise BadRequest(rejection)
    return call.state.queues[name]


def _record(call: Call, queue: Queue, fact: FactName) -> QueueSummary:
    call.recorder.record(Fact(fact, call.now, queue=queue.name, actor=call.actor, reason=call.reason))
    return _summary(call, queue)


def _summary(call: Call, queue: Queue) -> QueueSummary:
    crew = call.state.crews.of(queue.name)
    oldest = min(_ready_times(call, queue.name), default=None) if in_backlog(call.state, queue) else None
    held = (
        next(_oldest(call, queue, "ready"), None) if queue.blocked or any(queue.throttled.values()) else None
    )
    return QueueSummary(
        name=queue.name,
        created_at=queue.created_at,
        counts=dict(queue.counts),
        failures=queue.failures,
        startable=startable(call.state, queue),
        blocked=queue.blocked,
        suspended=queue.suspended,
        throttled=sum(queue.throttled.values()),
        offered=offered_count(call.state, queue),
        oldest_wait_ms=None if oldest is None else max(0, call.now - oldest),
        workers=len(crew.live_workers(call.now)),
        oldest_held_ms=None if held is None else max(0, call.now - held.ready_at),
        behind_dead_keys=_behind_dead_keys(call, queue),
        silent_workers=sum(
            bool(worker.tokens) and not (worker.is_unassigned or worker.is_live(call.now))
            for worker in crew.workers.values()
        ),
        paused=queue.paused,
        paused_at=queue.paused_at,
        paused_by=queue.paused_by,
        pause_reason=queue.pause_reason,
        closing=queue.closing,
        held_back=queue.name not in call.recorder.deliverable,
        budgets=[
            _budget_summary(call, queue, one) for one in call.state.policies.budgets.get(queue.name, ())
        ],
    )


def _budget_summary(call: Call, queue: Queue, budget: BudgetEntry) -> BudgetSummary:
    return BudgetSummary(
        budget=budget,
        in_use=None if budget.period_ms else _in_use(call.state.crews.of(queue.name), budget.name),
        available=Balance.of(call.state, queue.name, Charge(budget, None, 1), call.now).available,
        throttled=queue.throttled.get(budget.name, 0),
        per_values=_per_values(call, queue.name, budget),
    )


def _in_use(crew: Crew, budget: str) -> int:
    """What the runs hold, without the jobs that were offered behind them."""
    return sum(
        cost
        for worker in (crew.workers.values() if crew.in_use else ())
        for number, grant in worker.tokens.items()
        for name, _, cost in grant.tokens[number].holds
        if name == budget and not worker.waits_its_turn(number)
    )


def _per_values(call: Call, queue: str, budget: BudgetEntry) -> int:
    """Counts those that hold a concurrency, or that a rate has not yet refilled."""
    if budget.period_ms is None:
        return sum(name == budget.name and per is not None for name, per in call.state.crews.of(queue).in_use)
    shared = keys.account(queue, budget.name, None)  # it sorts first, since its value is empty
    others = call.state.store.committed_keys(shared.removesuffix(keys.sized("")), shared + b"\0")
    return sum(1 for _ in islice(others, MAX_PER_VALUES))


def _behind_dead_keys(call: Call, queue: Queue) -> int:
    """Looks only at the oldest jobs, which those of a stuck key soon are, since they never move on."""
    if not (queue.blocked and queue.counts["dead"]):
        return 0
    suspects = chain(_oldest(call, queue, "dead"), _oldest(call, queue, "ready"))
    lines = (line_of(call.state, queue.name, key) for key in {job.key for job in suspects} if key is not None)
    return sum(
        line.followers
        for line in lines
        if line and is_dead_holder(call.state.known_job(queue.name, line.first_id))
    )


def _oldest(call: Call, queue: Queue, state: JobState) -> Iterator[Job]:
    """The oldest jobs of a state that are in no lane. Ready ones are behind a key, or under a budget."""
    for position in islice(call.state.store.scan(keys.others_in_state(queue.name, state)), MAX_LOOKED_AT):
        job = call.state.known_job(queue.name, number_and_rest(position)[1].decode())
        call.allowance.charge_read(job)
        yield job


def _ready_times(call: Call, queue: str) -> Iterator[int]:
    """Of the first job at each priority, which is the one that arrived first."""
    store = call.state.store
    for lane in (keys.lane(queue, *lane) for lane in LANES):
        for position in islice(lane_fronts(call.state, lane, store.head(lane).first()), MAX_PRIORITIES):
            job = call.state.known_job(queue, id_in_lane(position))
            call.allowance.charge_read(job)
            yield job.ready_at
    for number in range(len(LANES) if call.state.queues[queue].in_cohorts else 0):
        if (first := store.head(keys.open_cohorts(queue, number)).first()) is not None:
            yield call.state.known_job(queue, id_in_lane(first[:-COHORT_ID_BYTES])).ready_at
