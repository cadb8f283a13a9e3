"""Lists schedules, and pauses, resumes and runs them."""

from pipeline_state.commands.admin.call import BadRequest, Call, read_cursor, write_cursor
from pipeline_state.records import requests
from pipeline_state.records.answers import SchedulePage, ScheduleQueues
from pipeline_state.records.rejections import Rejection, quoted
from pipeline_state.records.schedules import Schedule, ScheduleSummary
from pipeline_state.rules.schedule_times import tick_after
from pipeline_state.store import keys


def list_schedules(call: Call, request: requests.ListSchedules) -> SchedulePage:
    call.keeper.catch_up_to(request.policies_version)
    start, summaries = read_cursor(request.cursor, "", str), list[ScheduleSummary]()
    declared = call.state.timetable.declared
    for name in sorted(name for name in declared if name >= start):
        if call.allowance.is_spent:
            return SchedulePage(schedules=summaries, cursor=write_cursor(name))
        summaries.append(call.allowance.charge_answer(call.scheduler.summary(declared[name])))
    return SchedulePage(schedules=summaries, cursor=None)


def list_run_time_schedules(call: Call, request: requests.ListRunTimeSchedules) -> SchedulePage:
    last, summaries = request.cursor, list[ScheduleSummary]()
    start = b"" if last is None else keys.schedule(last, run_time=True) + b"\0"
    for key in call.state.store.committed_keys(keys.schedule(request.filter.prefix, run_time=True), start):
        if call.allowance.is_spent or len(summaries) == request.limit:
            return SchedulePage(schedules=summaries, cursor=last)
        last = key.removeprefix(keys.RUN_TIME_SCHEDULES).decode()
        schedule = call.state.timetable.get(last, run_time=True)
        if schedule is not None and schedule.entry is not None:
            call.allowance.charge_read(size_bytes=len(schedule.entry.job.payload_base64 or b""))
            if request.filter.matches(summary := call.scheduler.summary(schedule)):
                summaries.append(call.allowance.charge_answer(summary))
    return SchedulePage(schedules=summaries, cursor=None)


def locate_schedules(call: Call, request: requests.LocateSchedules) -> ScheduleQueues:
    addresses = map(call.state.timetable.address, request.names)
    return ScheduleQueues(queues={one.name: one.queue for one in addresses if one is not None})


def show_schedule(call: Call, request: requests.AboutSchedule) -> ScheduleSummary:
    return call.scheduler.summary(_known(call, request))


def pause_schedule(call: Call, request: requests.PauseSchedule) -> ScheduleSummary:
    if not (schedule := _known(call, request)).paused:
        call.scheduler.record(
            "schedule_paused", schedule, schedule.next_at, actor=call.actor, reason=call.reason
        )
    return show_schedule(call, request)


def resume_schedule(call: Call, request: requests.ResumeSchedule) -> ScheduleSummary:
    if (schedule := _known(call, request)).paused:
        next_at = tick_after(schedule.timing, call.now, schedule.next_at)
        call.scheduler.record("schedule_resumed", schedule, next_at, actor=call.actor, reason=call.reason)
    return show_schedule(call, request)


def run_schedule(call: Call, request: requests.RunSchedule) -> ScheduleSummary:
    schedule = _known(call, request)
    call.scheduler.run(schedule, call.now, schedule.next_at, actor=call.actor, reason=call.reason)
    return show_schedule(call, request)


def _known(call: Call, request: requests.AboutSchedule) -> Schedule:
    call.keeper.catch_up_to(request.policies_version)
    if (schedule := call.state.timetable.get(request.name, run_time=request.run_time)) is None:
        message = f"there is no schedule {quoted(request.name)}: `pipeline schedules` lists them"
        raise BadRequest(Rejection("UnknownSchedule", message))
    return schedule
