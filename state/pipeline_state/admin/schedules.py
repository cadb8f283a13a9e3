"""Lists schedules, and pauses, resumes and runs them."""

from dataclasses import dataclass

from pipeline_state.admin import requests
from pipeline_state.admin.answers import SchedulePage, ScheduleSummary
from pipeline_state.admin.visit import BadRequest, Visit, read_cursor, write_cursor
from pipeline_state.records.rejections import Rejection, quoted
from pipeline_state.records.schedules import Schedule
from pipeline_state.schedules.scheduler import Scheduler
from pipeline_state.schedules.ticks import tick_after


@dataclass(frozen=True, kw_only=True)
class ScheduleVisit(Visit):
    scheduler: Scheduler


def list_schedules(visit: ScheduleVisit, request: requests.ListSchedules) -> SchedulePage:
    _catch_up(visit, request.policies_version)
    start, summaries = read_cursor(request.cursor, "", str), list[ScheduleSummary]()
    for name in sorted(name for name in visit.state.timetable.schedules if name >= start):
        if visit.allowance.is_spent:
            return SchedulePage(schedules=summaries, cursor=write_cursor(name))
        summaries.append(visit.allowance.charge_answer(_summary(visit, name)))
    return SchedulePage(schedules=summaries, cursor=None)


def show_schedule(visit: ScheduleVisit, request: requests.ShowSchedule) -> ScheduleSummary:
    return _summary(visit, _known(visit, request).name)


def pause_schedule(visit: ScheduleVisit, request: requests.PauseSchedule) -> ScheduleSummary:
    if not (schedule := _known(visit, request)).paused:
        visit.scheduler.record(
            "schedule_paused", schedule, schedule.next_at, actor=visit.actor, reason=visit.reason
        )
    return _summary(visit, schedule.name)


def resume_schedule(visit: ScheduleVisit, request: requests.ResumeSchedule) -> ScheduleSummary:
    if (schedule := _known(visit, request)).paused:
        next_at = tick_after(schedule.timing, visit.now, schedule.next_at)
        visit.scheduler.record("schedule_resumed", schedule, next_at, actor=visit.actor, reason=visit.reason)
    return _summary(visit, schedule.name)


def run_schedule(visit: ScheduleVisit, request: requests.RunSchedule) -> ScheduleSummary:
    schedule = _known(visit, request)
    visit.scheduler.run(schedule, visit.now, schedule.next_at, actor=visit.actor, reason=visit.reason)
    return show_schedule(visit, requests.ShowSchedule(name=request.name))


def _catch_up(visit: ScheduleVisit, version: int) -> None:
    if version > visit.state.policies.policies.version:
        visit.gate.adopt_latest()


def _known(visit: ScheduleVisit, request: requests.AboutSchedule) -> Schedule:
    _catch_up(visit, request.policies_version)
    if (schedule := visit.state.timetable.schedules.get(request.name)) is None:
        message = f"there is no schedule {quoted(request.name)}: `pipeline schedules` lists them"
        raise BadRequest(Rejection("UnknownSchedule", message))
    return schedule


def _summary(visit: ScheduleVisit, name: str) -> ScheduleSummary:
    schedule, entry = visit.state.timetable.schedules[name], visit.state.policies.schedules[name]
    return ScheduleSummary(
        name=name,
        queue=schedule.queue,
        type=entry.job.type,
        timing=schedule.timing,
        skip_missed=entry.skip_missed,
        skip_overlap=entry.skip_overlap,
        paused=schedule.paused,
        next_at=None if schedule.paused else schedule.next_at,
        last_at=schedule.last_at,
        last_job_id=schedule.last_job_id,
        last_job_state=visit.scheduler.last_job_state(schedule),
        last_rejection=schedule.last_rejection,
    )
