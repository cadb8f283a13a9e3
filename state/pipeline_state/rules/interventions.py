"""What a handle or an operator may do to a job. Each returns a fact, or says why there is none."""

from typing import Any, NamedTuple, TypeVar

from msgspec.structs import replace

from pipeline_state.model import uniqueness
from pipeline_state.model.journals import has_entries, has_failed_rollback, has_open_children
from pipeline_state.model.state import State
from pipeline_state.policies.resolved import retention_ms
from pipeline_state.records.facts import Fact
from pipeline_state.records.jobs import Job, JobState
from pipeline_state.records.lifecycle import FINISHED
from pipeline_state.records.options import NO_OPTIONS, BackoffPolicy, Options, RetentionPolicy
from pipeline_state.rules.changes import change, finish
from pipeline_state.rules.rollback import give_up

NO_CHANGE = "it already has these values"

T = TypeVar("T")


def decide_cancel(
    state: State, job: Job, now: int, actor: str | None = None, reason: str | None = None
) -> Fact | str:
    if job.state == "dead" and job.turn is not None:
        return finish(state, job, "cancelled", now, actor=actor, reason=reason)
    if job.state in FINISHED:
        return f"it is already {job.state}"
    if job.ending is not None:
        return _about_ending(job)
    if job.cancel_requested:
        return "it is already being cancelled"
    if state.crews.is_out(job):
        # It may be running, so the cancel takes effect when its token is settled.
        return change(job, "cancel_requested", job.state, now, actor=actor, reason=reason)
    return give_up(state, job, None, now, actor=actor, reason=reason)


def decide_retry(
    state: State, job: Job, now: int, actor: str | None = None, reason: str | None = None, not_before: int = 0
) -> Fact | str:
    """Revives a job with its id and its errors, and a fresh set of attempts."""
    if job.state not in ("dead", "cancelled"):
        return f"it is {job.state}, and only dead or cancelled jobs can be retried"
    if has_open_children(state, job):
        return "its children are still being cancelled"
    if has_failed_rollback(state, job):  # to carry on would skip work, and to start again would repeat some
        return "its rollback failed, so its work may be half undone: undo the rest, and enqueue it again"
    if (key := job.options.unique_key) is not None:
        holder = uniqueness.unique_holder(state, job.queue, job.type, key)
        if holder is not None and holder.id != job.id:
            return f"job {holder.id!r} now has its unique key"
    ready_at = max(now, not_before)
    waiting: JobState = "scheduled" if ready_at > now else "ready"
    return change(
        job, "retried", waiting, now, ready_at=ready_at, attempts=0, losses=0, actor=actor, reason=reason
    )


def decide_delete(
    state: State, job: Job, now: int, actor: str | None = None, reason: str | None = None
) -> Fact | str:
    """Removes a job with no rollback, so that an operator can be rid of one whose workers are gone."""
    if job.delete_requested:
        return "it is already being deleted"
    if state.crews.is_out(job):
        return change(job, "delete_requested", job.state, now, actor=actor, reason=reason)
    ending = job.state if job.state in FINISHED else "cancelled"
    return change(job, "deleted", ending, now, actor=actor, reason=reason)


def decide_run_now(
    state: State, job: Job, now: int, actor: str | None = None, reason: str | None = None
) -> Fact | str:
    if job.state not in ("scheduled", "retrying"):
        return f"it is {job.state}, and only scheduled or retrying jobs wait for a time"
    if job.after_children is not None:
        return _about_ending(job)
    return change(job, "due", "ready", now, ready_at=now, actor=actor, reason=reason)


class Edit(NamedTuple):
    priority: int | None
    ready_at: int | None
    max_attempts: int | None
    backoff: BackoffPolicy | None
    retention: RetentionPolicy | None


def decide_edit(
    state: State, job: Job, now: int, actor: str | None, reason: str | None, *, edit: Edit
) -> Fact | str:
    policy = state.policies.for_queue(job.queue)
    if edit.ready_at is not None and job.state in FINISHED:
        return f"it is {job.state}, so it has no time to run at"
    if edit.ready_at is not None and job.after_children is not None:
        return _about_ending(job)
    if edit.ready_at is not None and edit.ready_at - now > policy.max_schedule_horizon_ms:
        return f"its queue's max_schedule_horizon_ms allows a wait of {policy.max_schedule_horizon_ms:,} ms"

    priority = _if_new(edit.priority, job.priority)
    ready_at = _new_time(job, edit.ready_at, now)
    options = Options(
        max_attempts=_if_new(edit.max_attempts, job.options.max_attempts),
        backoff=_if_new(edit.backoff, job.options.backoff),
        retention=_if_new(_merged(edit.retention, job.options.retention), job.options.retention),
    )
    if priority is None and ready_at is None and options == NO_OPTIONS:
        return NO_CHANGE
    fields: dict[str, Any] = {"priority": priority, "actor": actor, "reason": reason}
    fields["options"] = None if options == NO_OPTIONS else options
    if state.crews.is_out(job):
        # Nothing here is read before its token is settled, and the time is set only then.
        return change(job, "edit_requested", job.state, now, ready_at=ready_at, **fields)
    if ready_at is not None:
        return reschedule(job, ready_at, now, **fields)
    if options.retention is not None and job.retain_until is not None and job.finished_at is not None:
        fields["retain_until"] = job.finished_at + retention_ms(
            replace(job, options=options), job.state, policy
        )
    return change(job, "edited", job.state, now, **fields)


def reschedule(job: Job, ready_at: int, now: int, **fields: Any) -> Fact:
    """Gives a waiting job another time. If it stands in its key's line, it keeps its place."""
    waiting: JobState = "retrying" if job.state == "retrying" else "scheduled"
    ending = waiting if ready_at > now else "ready"
    return change(job, "rescheduled", ending, now, ready_at=max(ready_at, now), **fields)


def _about_ending(job: Job) -> str:
    doing = "rolling back" if job.after_children is None else "cancelling its children"
    return f"it is {doing}, and will then be {job.ending}"


def decide_purge(state: State, job: Job, now: int, actor: str | None, reason: str | None) -> Fact | str:
    """Deletes a job that waits. A flow that has begun is under way, as a running job is."""
    if has_entries(state, job):
        return "it is a flow that has begun: cancel or delete it"
    return decide_delete(state, job, now, actor, reason)


def _new_time(job: Job, asked: int | None, now: int) -> int | None:
    """The time that an edit gives the job, or None if it has it already. The past means now."""
    current = job.ready_at if job.requested_ready_at is None else job.requested_ready_at
    return None if asked is None else _if_new(max(asked, now), max(current, now))


def _merged(new: RetentionPolicy | None, old: RetentionPolicy | None) -> RetentionPolicy | None:
    if new is None or old is None:
        return new
    return RetentionPolicy(
        old.completed_ms if new.completed_ms is None else new.completed_ms,
        old.dead_ms if new.dead_ms is None else new.dead_ms,
    )


def _if_new(asked: T | None, current: T | None) -> T | None:
    return None if asked == current else asked
