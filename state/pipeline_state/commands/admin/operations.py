"""Finds the operation that a control request names, runs it, and answers."""

from collections.abc import Callable
from typing import Any

import msgspec

from pipeline_state.commands.admin import changes, flows, jobs, queues, schedules, stored, workers
from pipeline_state.commands.admin.call import BadRequest, Call
from pipeline_state.commands.policies import PolicyKeeper
from pipeline_state.commands.schedules import Scheduler
from pipeline_state.model.recorder import Recorder
from pipeline_state.records import requests
from pipeline_state.records.answers import SetAsidePage
from pipeline_state.records.commands import Control, Origin
from pipeline_state.records.messages import Answer
from pipeline_state.records.rejections import quoted
from pipeline_state.records.texts import cut_message

_SERVERS: dict[type[requests.Operation[Any]], Callable[[Call, Any], object]] = {
    requests.ListQueues: queues.list_queues,
    requests.PauseQueue: queues.pause_queue,
    requests.ResumeQueue: queues.resume_queue,
    requests.PurgeQueue: changes.purge_queue,
    requests.DeleteQueue: queues.delete_queue,
    requests.ListWorkers: workers.list_workers,
    requests.ShowJob: jobs.show_job,
    requests.ReadPayload: jobs.read_payload,
    requests.ReadJournal: flows.read_journal,
    requests.ShowEntry: flows.show_entry,
    requests.ListMembers: flows.list_members,
    requests.ListJobs: jobs.list_jobs,
    requests.ListNewestJobs: jobs.list_newest_jobs,
    requests.CountJobs: jobs.count_jobs,
    requests.GroupErrors: jobs.group_errors,
    requests.RetryJobs: changes.retry_jobs,
    requests.CancelJobs: changes.cancel_jobs,
    requests.DeleteJobs: changes.delete_jobs,
    requests.PurgeJobs: changes.purge_jobs,
    requests.RunJobsNow: changes.run_jobs_now,
    requests.EditJobs: changes.edit_jobs,
    requests.ListStoredJobs: stored.list_stored_jobs,
    requests.ListSetAside: lambda call, _: SetAsidePage(notes=call.state.set_aside_notes()),
    requests.ListSchedules: schedules.list_schedules,
    requests.ListRunTimeSchedules: schedules.list_run_time_schedules,
    requests.LocateSchedules: schedules.locate_schedules,
    requests.ShowSchedule: schedules.show_schedule,
    requests.PauseSchedule: schedules.pause_schedule,
    requests.ResumeSchedule: schedules.resume_schedule,
    requests.RunSchedule: schedules.run_schedule,
}
OPERATIONS = {request_type.operation: request_type for request_type in _SERVERS}


def serve(
    recorder: Recorder,
    keeper: PolicyKeeper,
    scheduler: Scheduler,
    shard: int,
    control: Control,
    origin: Origin,
) -> None:
    if recorder.now > origin.at + control.ttl_ms:
        return  # whoever asked has given up, and must not be surprised hours later
    actor, reason = (None if text is None else cut_message(text) for text in (control.actor, control.reason))
    call = Call(recorder, keeper, scheduler, actor, reason)
    try:
        request = _read(control)
        body = _SERVERS[type(request)](call, request)
        answer = Answer(control.request_id, shard, msgspec.json.encode(body).decode())
    except BadRequest as error:
        answer = Answer(control.request_id, shard, rejection=error.rejection)
    recorder.effects.answers.append((control.answer_partition, answer))


def _read(control: Control) -> requests.Operation[Any]:
    if (request_type := OPERATIONS.get(control.operation)) is None:
        raise BadRequest(
            f"this processor has no operation {quoted(control.operation)}: upgrade processors first"
        )
    try:
        request: requests.Operation[Any] = msgspec.json.decode(control.arguments, type=request_type)
    except (msgspec.DecodeError, RecursionError) as error:
        raise BadRequest(cut_message(f"{control.operation}: {error}")) from None
    return request
