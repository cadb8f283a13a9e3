"""Why a job is not running."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import chain, islice, takewhile
from typing import Literal

from pipeline_state.commands.admin.walk import scan_lane
from pipeline_state.model import journals
from pipeline_state.model.budgets.accounts import Balance, charges_of
from pipeline_state.model.budgets.cohorts import Cohorts
from pipeline_state.model.ordering_keys import line_of
from pipeline_state.model.recorder import Recorder
from pipeline_state.model.state import State
from pipeline_state.records.answers import Wait, about_pause
from pipeline_state.records.flows import Entry
from pipeline_state.records.jobs import Job
from pipeline_state.records.lifecycle import WAITING
from pipeline_state.records.priorities import bucket_of
from pipeline_state.records.rejections import quoted
from pipeline_state.store import keys
from pipeline_state.store.indexes import LANES, id_in_lane, number_and_rest, position_of

MAX_COUNTED = 10_000
MOST_NAMED = 5  # of the entries that a flow waits for
_MOST_PAID = 200  # in a list, a job that is further back under a budget that throttles counts as held


def waits_of(recorder: Recorder, job: Job) -> list[Wait]:
    if job.state not in WAITING:
        return []
    if not job.blocked and (holder := recorder.state.crews.of(job.queue).out.get(job.id)) is not None:
        if holder[0].is_unassigned:
            return [
                Wait(reason="offered", message="it is on its ready topic, and no consumer has started it")
            ]
        message = f"worker {quoted(holder[0].id)} has been offered it, and has not yet reported its start"
        return [Wait(reason="offered", message=message, worker=holder[0].id)]
    waits = [*_own_waits(recorder.state, job), *_queue_waits(recorder, job)]
    if job.state != "ready" or job.blocked:
        return waits
    if throttles := list(_budget_waits(recorder, job)):
        return throttles + waits
    return [*waits, _backlog_wait(recorder.state, job)]


def held_by(recorder: Recorder, job: Job) -> Literal["key", "budget"] | None:
    """What keeps a ready job from starting. Unlike `waits_of`, it is cheap enough for each row of a list."""
    if job.blocked:
        return "key" if job.state == "ready" else None
    cohort = job.cohort and Cohorts(recorder.state, job.queue, recorder.now).get(job.cohort)
    if not job.cohort or not cohort or not cohort.throttled:
        return None
    # The budget pays for the cohort's first few, and holds back the rest.
    paid = min(cohort.size - cohort.throttled, _MOST_PAID)
    first_few = islice(recorder.state.store.scan(keys.members(job.cohort), cohort.first), paid)
    return None if position_of(job) in first_few else "budget"


def is_dead_holder(job: Job) -> bool:
    """Whether it is dead and still first in its key's line, so that no other job of the key can start."""
    return job.state == "dead" and job.turn is not None and not job.blocked


def _budget_waits(recorder: Recorder, job: Job) -> Iterator[Wait]:
    state, own = recorder.state, position_of(job)
    cohort = job.cohort and Cohorts(state, job.queue, recorder.now).get(job.cohort)
    members = state.store.scan(keys.members(job.cohort), cohort.first) if job.cohort and cohort else ()
    ahead = sum(1 for _ in islice(takewhile(lambda position: position < own, members), MAX_COUNTED + 1))
    for charge in charges_of(state.policies, job):
        balance, (budget, per, cost) = Balance.of(state, job.queue, charge, recorder.now), charge
        if balance.lets_through(own, cost) and balance.available >= (ahead + 1) * cost:
            continue
        allows = f"{budget.limit:,} " + (
            f"every {budget.period_ms:,} ms" if budget.period_ms else "at a time"
        )
        whose = "" if per is None else f" for {quoted(per)}"
        why = "a job has snoozed" if balance.paused_until else f"allows {allows}"
        yield Wait(
            reason="throttled",
            message=f"it waits for budget {quoted(budget.name)}, which {why}{whose}",
            budget=budget.name,
            until=balance.payable_at(cost) if balance.available < cost else None,
            ahead=min(ahead, MAX_COUNTED),
            more_ahead=ahead > MAX_COUNTED,
        )


def _own_waits(state: State, job: Job) -> Iterator[Wait]:
    if job.waiting_for is not None:  # released clients can read no new reason
        yield _suspension_wait(state, job, job.waiting_for)
    elif job.state != "ready":
        until = _in_utc(job.ready_at)
        if job.state == "retrying":
            yield Wait(reason="backing_off", message=f"it is backing off until {until}", until=job.ready_at)
        else:
            yield Wait(reason="scheduled", message=f"it is scheduled for {until}", until=job.ready_at)
    if job.key is None:
        return
    if job.blocked and (line := line_of(state, job.queue, job.key)) is not None:
        yield _key_wait(state, job, job.key, state.known_job(job.queue, line.first_id))
    elif job.key in state.crews.of(job.queue).lingering_keys:
        message = f"a handler that would not stop still holds its key {quoted(job.key)}: restart its worker"
        yield Wait(reason="key_still_running", message=message)


def _suspension_wait(state: State, job: Job, names: tuple[str, ...]) -> Wait:
    if job.after_children is not None:
        return Wait(reason="scheduled", message="it has cancelled its children, and waits for them to end")
    journal = journals.journal_of(state, job)
    named = (journal and journals.entry_of(state, journal, name) for name in names[:MOST_NAMED])
    entries = [stored.entry for stored in named if stored]
    what = ", or ".join(map(_about_entry, entries)) or "its children"
    more = f", or {len(names) - MOST_NAMED:,} more" if len(names) > MOST_NAMED else ""
    until = min((entry.until for entry in entries if entry.until is not None), default=None)
    latest = "" if until is None else f", until {_in_utc(until)}" + " at the latest" * _may_end_early(entries)
    return Wait(
        reason="scheduled", message=f"it is suspended, and waits for {what}{more}{latest}", until=until
    )


def _about_entry(entry: Entry) -> str:
    if entry.sort == "signal":
        return f"a signal {quoted(entry.event or '')}"
    if entry.sort == "group":
        return (
            f"group {quoted(entry.name)} ({entry.completed + entry.failed:,} of {entry.members:,} have ended)"
        )
    return f"{entry.sort} {quoted(entry.name)}"


def _may_end_early(entries: list[Entry]) -> bool:
    return any(entry.sort != "sleep" for entry in entries)


def _in_utc(at: int) -> str:
    return f"{datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=at):%Y-%m-%d %H:%M:%S} UTC"


def _key_wait(state: State, job: Job, key: str, first: Job) -> Wait:
    followers = state.store.scan(keys.followers(job.queue, key), (first.turn or 0).to_bytes(8))
    before = takewhile(lambda position: number_and_rest(position)[0] < (job.turn or 0), followers)
    ahead = 1 + sum(1 for _ in islice(before, MAX_COUNTED))
    message = f"it is behind job {quoted(first.id)} of its key {quoted(key)}, which is {first.state}"
    return Wait(
        reason="behind_key",
        message=f"{message}: retry or cancel that job" if first.state == "dead" else message,
        behind_id=first.id,
        ahead=min(ahead, MAX_COUNTED),
        more_ahead=ahead > MAX_COUNTED,
    )


def _queue_waits(recorder: Recorder, job: Job) -> Iterator[Wait]:
    queue, name = recorder.state.queues[job.queue], quoted(job.queue)
    if queue.closing:
        yield Wait(reason="closing", message=f"queue {name} is being deleted")
    elif queue.paused:
        at = None if queue.paused_at is None else datetime.fromtimestamp(queue.paused_at // 1000, UTC)
        pause = about_pause(at, queue.paused_by, queue.pause_reason)
        yield Wait(reason="paused", message=f"queue {name} is paused{pause}: resume it")
    if job.queue not in recorder.deliverable:
        message = f"the topics of queue {name} do not work: see the processor's log"
        yield Wait(reason="topics_unavailable", message=message)
    bucket = bucket_of(job.priority)
    workers = recorder.state.crews.of(job.queue).live_workers(recorder.now)
    if not any(worker.serves(bucket) for worker in workers):
        lack = (
            f"no worker of queue {name} reads its {bucket} bucket"
            if workers
            else f"queue {name} has no worker"
        )
        yield Wait(reason="no_worker", message=f"{lack}: start one")


def _backlog_wait(state: State, job: Job) -> Wait:
    own, out = position_of(job), state.crews.of(job.queue).out
    before = chain.from_iterable(
        takewhile(lambda position: position < own, scan_lane(state, keys.lane(job.queue, *lane)))
        for lane in LANES
    )
    positions = list(islice(before, MAX_COUNTED + 1))
    ahead = sum(id_in_lane(position) not in out for position in positions[:MAX_COUNTED])
    more_ahead = len(positions) > MAX_COUNTED
    if ahead or more_ahead:
        message = f"jobs ahead of it: {ahead:,}{' or more' if more_ahead else ''}"
    else:
        message = "it is next, once a worker has a free slot"
    return Wait(reason="in_backlog", message=message, ahead=ahead, more_ahead=more_ahead)
