"""Settles a token: its job moves on, or returns to its place in the backlog."""

from pipeline_state.commands.flows.waking import wake_if_due
from pipeline_state.commands.flows.writes import checked_outcome
from pipeline_state.model.blame import JobSubject, blame
from pipeline_state.model.budgets.accounts import Balance, charge_to
from pipeline_state.model.budgets.cohorts import Cohorts
from pipeline_state.model.recorder import Recorder
from pipeline_state.model.state import State
from pipeline_state.model.workers import UNASSIGNED, Crew, CrewMember
from pipeline_state.records.bookkeeping import Hold
from pipeline_state.records.commands import Outcome
from pipeline_state.records.jobs import Job
from pipeline_state.rules.interventions import reschedule
from pipeline_state.rules.outcomes import decide_loss, decide_outcome, end_of_wait
from pipeline_state.store import keys
from pipeline_state.store.indexes import entries_of


def settle(recorder: Recorder, crew: Crew, worker: CrewMember, number: int, outcome: Outcome | None) -> None:
    """Ends a token with its outcome, or with None as lost. One that the worker lacks changes nothing."""
    grant = worker.tokens.get(number)
    if grant is None:
        return
    state, token = recorder.state, grant.tokens[number]
    still_running = outcome is not None and outcome.still_running
    if token.lingering:
        if not still_running:
            drop_token(recorder, crew, worker, number)
        return

    try:
        if worker.id.startswith(UNASSIGNED) and state.job(grant.queue, token.job_id) is None:
            drop_token(recorder, crew, worker, number)  # it held a job that was set aside, and is gone
            return
        job = state.known_job(grant.queue, token.job_id)
        if outcome is None and (job.blocked or worker.waits_its_turn(number)):
            outcome = Outcome(number, "handed_back")  # it cannot have started, so it has no part in the loss
        if outcome is not None and (job.journal is not None or outcome.outcome == "suspended"):
            outcome = checked_outcome(state, job, outcome)
        fact = (
            decide_loss(state, job, worker.id, recorder.now)
            if outcome is None
            else decide_outcome(state, job, outcome, worker.id, recorder.now)
        )
        if outcome is not None and outcome.outcome == "snoozed" and outcome.budget is not None:
            _pause_account(recorder, job, outcome.budget, end_of_wait(state, job, outcome, recorder.now))
        if still_running:
            crew.let_linger(worker, number)
        else:
            drop_token(recorder, crew, worker, number)
        if fact is None:
            show_again(state, job)
        moved = job if fact is None else recorder.record(fact)
        if moved is not None and moved.requested_ready_at is not None:
            recorder.record(reschedule(moved, moved.requested_ready_at, recorder.now))
        elif moved is not None and moved.waiting_for is not None:
            wake_if_due(recorder, moved)
    except Exception as error:
        blame(error, JobSubject(grant.queue, token.job_id))


def drop_token(recorder: Recorder, crew: Crew, worker: CrewMember, number: int) -> None:
    """Takes a token from its worker, and gives back what it held: its key, and concurrency budgets."""
    queue, token = worker.tokens[number].queue, crew.drop(worker, number)
    if token.holds:
        _give_back(recorder, queue, token.holds)
    if token.key is not None and token.key in crew.waiting_for_key and not crew.is_taken(token.key):
        _free_key(recorder.state, crew, queue, token.key)


def turn_away(recorder: Recorder, job: Job, holds: tuple[Hold, ...], worker: str) -> None:
    """Answers for a worker that cannot read a flow's journal, as if it did not know the type."""
    _give_back(recorder, job.queue, holds)
    reason = "it is a flow that has begun, and the worker does not run its type as a flow: upgrade the worker"
    if fact := decide_outcome(
        recorder.state, job, Outcome(0, "unknown_type", reason=reason), worker, recorder.now
    ):
        recorder.record(fact)


def _give_back(recorder: Recorder, queue: str, holds: tuple[Hold, ...]) -> None:
    recorder.state.crews.of(queue).count_holds(holds, -1)
    for budget, per, _ in holds:
        Cohorts(recorder.state, queue, recorder.now).call_next(keys.account(queue, budget, per))


def show_again(state: State, job: Job) -> None:
    """Undoes what dispatch and the timers hid of a job while it was with a worker."""
    state.store.show(entries_of(keys.job(job.queue, job.id), job))


def _pause_account(recorder: Recorder, job: Job, budget: str, until: int) -> None:
    """Pauses the job's account in a budget. Open cohorts stay, since dispatch asks their accounts again."""
    if (charge := charge_to(recorder.state.policies, job, budget)) is not None:
        balance = Balance.of(recorder.state, job.queue, charge, recorder.now)
        balance.pause(until)
        balance.save()


def _free_key(state: State, crew: Crew, queue: str, key: str) -> None:
    if (job := state.job(queue, crew.waiting_for_key.pop(key))) is not None:
        show_again(state, job)
