"""What the end of a run means for its job."""

from typing import Any

from msgspec.structs import replace

from pipeline_state.model.budgets.accounts import charge_to
from pipeline_state.model.journals import has_entries
from pipeline_state.model.state import State
from pipeline_state.policies import resolved
from pipeline_state.policies.backoff import delay_ms
from pipeline_state.records.commands import Failure, Outcome
from pipeline_state.records.facts import Fact
from pipeline_state.records.jobs import Job, JobError
from pipeline_state.records.rejections import quoted
from pipeline_state.records.texts import MAX_RESULT_BYTES, cut_failure, cut_message, cut_progress
from pipeline_state.rules.changes import change, finish
from pipeline_state.rules.rollback import end_rollback, end_without_rollback, give_up
from pipeline_state.rules.validity import LATEST_INSTANT

UNKNOWN_TYPE_SNOOZE_MS = 10_000
UNKNOWN_TYPE_PATIENCE_MS = 3_600_000  # longer than any rolling deploy

Run = dict[str, Any]  # the fields that describe a run, in whichever fact it leads to


def decide_outcome(state: State, job: Job, outcome: Outcome, worker: str, now: int) -> Fact | None:
    """Decides what a worker's outcome does to its job. None if it never started, and keeps its place."""
    if outcome.outcome == "handed_back":
        return decide_hand_back(state, job, now)
    run: Run = {"worker": worker, "finished_at": worker_time(outcome.finished_at, now)}
    is_unstarted = outcome.outcome == "cancelled" and outcome.started_at is None and job.state == "ready"
    if outcome.outcome != "unknown_type" and not is_unstarted:
        run["started_at"] = worker_time(outcome.started_at, job.started_at if job.state == "running" else now)

    if job.cancel_requested:
        return _end_as_requested(state, job, now, run)
    if outcome.outcome == "unknown_type" and now - (job.unknown_since or now) < UNKNOWN_TYPE_PATIENCE_MS:
        reason = _unknown_type(job, outcome).message
        return change(
            job, "snoozed", "scheduled", now, ready_at=now + UNKNOWN_TYPE_SNOOZE_MS, reason=reason, **run
        )
    if outcome.outcome == "suspended":
        return change(job, "suspended", "scheduled", now, ready_at=now, waiting_for=outcome.entries, **run)
    if job.ending is not None:
        error = None if outcome.outcome == "completed" else _error(job, outcome, run)
        return end_rollback(state, job, error, now, **run)

    reason_given = None if outcome.reason is None else cut_message(outcome.reason)
    match outcome.outcome:
        case "completed":
            result = outcome.result
            if result is not None and len(result) > MAX_RESULT_BYTES:
                reason_given = f"its result of {len(result):,} bytes was too large to keep"
                result = None
            if result is None and reason_given and (job.parent or job.last_watcher):
                # A flow must not take None for a value that was dropped.
                failed = replace(outcome, error=Failure("UnstorableResult", reason_given))
                return _decide_failure(state, job, failed, run, now)
            return finish(
                state,
                job,
                "completed",
                now,
                attempts=job.attempts + 1,
                result=result,
                reason=reason_given,
                **run,
            )
        case "cancelled":
            # A job's handler knows what it did, but a flow's work is that of earlier runs and of children.
            end = give_up if has_entries(state, job) else end_without_rollback
            return end(state, job, None, now, reason=reason_given, **run)
        case "snoozed":
            return _decide_snooze(state, job, outcome, run | {"reason": reason_given}, now)
        case _:
            return _decide_failure(state, job, outcome, run, now)


def decide_hand_back(state: State, job: Job, now: int) -> Fact | None:
    if job.cancel_requested:
        return _end_as_requested(state, job, now, {})
    return change(job, "handed_back", "ready", now) if job.state == "running" else None


def decide_loss(state: State, job: Job, worker: str, now: int) -> Fact:
    """Decides for a job whose worker's lease ran out. It may have started, so the loss always counts."""
    loss: Run = {"worker": worker, "losses": job.losses + 1}
    if job.cancel_requested:
        return _end_as_requested(state, job, now, loss)
    losses = job.losses + 1 - job.losses_before_rollback
    if losses <= state.policies.for_queue(job.queue).max_losses:
        return change(job, "lost", "ready", now, **loss)
    reason = f"its worker vanished {losses} times"
    if job.ending is None:
        return give_up(state, job, "worker_lost", now, reason=reason, **loss)
    return end_rollback(state, job, JobError("WorkerLost", reason, worker=worker), now, **loss)


def worker_time(reported: int | None, otherwise: int | None) -> int | None:
    return reported if reported is not None and 0 < reported <= LATEST_INSTANT else otherwise


def _end_as_requested(state: State, job: Job, now: int, run: Run) -> Fact:
    if job.delete_requested:
        return change(job, "deleted", "cancelled", now, reason=job.reason, **run)
    return give_up(state, job, None, now, reason=job.reason, **run)


def _decide_snooze(state: State, job: Job, outcome: Outcome, run: Run, now: int) -> Fact:
    if (progress := outcome.progress) is not None:
        run["progress"] = replace(progress, message=cut_progress(progress.message))
    if outcome.budget is not None and run["reason"] is None:
        name = quoted(outcome.budget)
        run["reason"] = (
            f"it holds back the jobs that share its account in budget {name}"
            if charge_to(state.policies, job, outcome.budget)
            else f"it is under no budget {name}, so it holds back no other job"
        )
    return change(job, "snoozed", "scheduled", now, ready_at=end_of_wait(state, job, outcome, now), **run)


def _decide_failure(state: State, job: Job, outcome: Outcome, run: Run, now: int) -> Fact:
    policy = state.policies.for_queue(job.queue)
    attempts = job.attempts + 1
    run |= {"attempts": attempts, "error": _error(job, outcome, run)}
    if outcome.outcome == "failed_permanently":
        return give_up(state, job, "failed_permanently", now, **run)
    if attempts >= resolved.max_attempts(job, policy):
        return give_up(state, job, "attempts_exhausted", now, **run)
    backoff_ms = delay_ms(resolved.backoff(job, policy), attempts, job.id)
    return change(
        job, "failed", "retrying", now, ready_at=end_of_wait(state, job, outcome, now, backoff_ms), **run
    )


def end_of_wait(state: State, job: Job, outcome: Outcome, now: int, default_ms: int = 0) -> int:
    """When the wait that an outcome asks for is over, cut to its queue's horizon."""
    if outcome.ready_at is not None:
        wait_ms = outcome.ready_at - now
    else:
        wait_ms = default_ms if outcome.delay_ms is None else outcome.delay_ms
    return now + min(max(wait_ms, 0), state.policies.for_queue(job.queue).max_schedule_horizon_ms)


def _error(job: Job, outcome: Outcome, run: Run) -> JobError:
    if outcome.outcome == "unknown_type":
        failure = _unknown_type(job, outcome)
    else:
        failure = cut_failure(outcome.error or Failure(outcome.outcome, outcome.reason or ""))
    return JobError(
        failure.type,
        failure.message,
        failure.trace,
        run["worker"],
        run.get("started_at"),
        run["finished_at"],
    )


def _unknown_type(job: Job, outcome: Outcome) -> Failure:
    if outcome.reason:  # the worker knows the type, but not all of this job's arguments
        return Failure("UnknownArguments", cut_message(outcome.reason))
    handler = "rollback handler" if job.ending else "handler"
    return Failure("UnknownJobType", f"the worker has no {handler} for type {quoted(job.type)}")
