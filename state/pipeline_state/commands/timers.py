"""Fires what has fallen due: jobs, receipts, idempotency windows and the refills of budgets."""

from itertools import islice

from msgspec.structs import replace

from pipeline_state.commands.flows.waking import fire_flow_timer
from pipeline_state.model.blame import JobSubject, blame
from pipeline_state.model.budgets.accounts import Balance
from pipeline_state.model.budgets.cohorts import Cohorts
from pipeline_state.model.receipts import renewed_until
from pipeline_state.model.recorder import FACT_BYTES, Recorder
from pipeline_state.model.state import State
from pipeline_state.records.commands import WakeUp
from pipeline_state.records.jobs import Job
from pipeline_state.records.lifecycle import FINISHED
from pipeline_state.rules.waiting import decide_time
from pipeline_state.store import keys
from pipeline_state.store.indexes import number_and_rest
from pipeline_state.store.store import READ_AHEAD_AT

_TIMER_BYTES = FACT_BYTES // 2  # what one counts for in a step


def next_timer_at(state: State) -> int | None:
    position = state.store.head(keys.TIMERS).first()
    return None if position is None else number_and_rest(position)[0]


def expire_receipts(recorder: Recorder) -> None:
    """Does what `fire` would for the receipts at the front of the timers, which most timers are."""
    state, due_before = recorder.state, (recorder.now + 1).to_bytes(8)
    front = state.store.head(keys.TIMERS).front()
    positions: list[bytes] = []
    for count, position in enumerate(islice(front, max(0, recorder.room_bytes // _TIMER_BYTES))):
        if count in READ_AHEAD_AT:
            state.store.read_ahead(later[8:] for later in front[count : 2 * count] if later < due_before)
        if position >= due_before or not state.is_lone_receipt(position[8:]):
            break
        positions.append(position)
    if positions:
        state.forget_receipts(positions)
        recorder.spend(_TIMER_BYTES * len(positions))


def take_due_timer(recorder: Recorder) -> bytes | None:
    """The key of the next record whose time has come."""
    timers = recorder.state.store.head(keys.TIMERS)
    if (position := timers.first()) is None:
        return None
    at, key = number_and_rest(position)
    if at > recorder.now:
        return None
    timers.skip()
    return key


def fire(recorder: Recorder, key: bytes) -> None:
    state = recorder.state
    recorder.spend(_TIMER_BYTES)
    if key.startswith(keys.CLAIMS):
        state.save_claim(key, None)
    elif key.startswith(keys.ACCOUNTS):
        if (balance := Balance.stored(state, key, recorder.now)) is not None:
            Cohorts(state, balance.queue, recorder.now).call_next(key)
    elif key.startswith((keys.JOURNALS, keys.JOURNAL_ENTRIES)):
        fire_flow_timer(recorder, key)
    elif isinstance(entry := state.entry_at(key), Job):
        try:
            if fact := decide_time(state, entry, recorder.now):
                recorder.record(fact)
        except Exception as error:
            if entry.state in FINISHED:  # it cannot be made dead, so its timer takes the blame
                raise
            blame(error, JobSubject(entry.queue, entry.id))
    elif entry is not None:
        until = renewed_until(state, entry, recorder.now)
        if until is None:
            state.forget(entry)
        else:
            state.save(entry, replace(entry, until=until))


def wake(recorder: Recorder, wake_up: WakeUp) -> None:
    """Acts on a job's return from its delay topic. A timer finishes what is left of its wait."""
    job = recorder.state.job(wake_up.queue, wake_up.job_id)
    if job is None or job.sequence != wake_up.sequence or not job.in_delay_topic:
        return
    if fact := decide_time(recorder.state, job, recorder.now):
        recorder.record(fact)
    else:
        recorder.state.save(job, replace(job, in_delay_topic=False))
