"""Lists schedules, and puts requests to the shard that keeps one."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from pipeline.admin.fan_out import FanOut
from pipeline.admin.results import Page
from pipeline.base.checks import check_name
from pipeline.base.errors import invalid_option, suggestion
from pipeline.client.schedules import ScheduleInfo, schedule_info
from pipeline.errors import PipelineError
from pipeline_state.commands.admin.call import BadRequest, read_cursor, write_cursor
from pipeline_state.policies.resolved import ResolvedPolicies
from pipeline_state.records.policies import Policies
from pipeline_state.records.requests import (
    MAX_LOCATED,
    AboutSchedule,
    ListRunTimeSchedules,
    ListSchedules,
    LocateSchedules,
    ScheduleFilter,
)
from pipeline_state.records.schedules import ScheduleSummary

PAGE_RUN_TIME_SCHEDULES = 100

Place = tuple[bool, str]  # in a listing: whether a schedule is a run-time one, and its name


class ScheduleNotFound(PipelineError, LookupError):
    """No schedule has this name."""


def schedule_page(
    fan_out: FanOut,
    policies: Policies,
    wanted: ScheduleFilter,
    run_time: bool | None,
    limit: int | None,
    cursor: str | None,
) -> Page[ScheduleInfo]:
    after, found = _place_of(cursor), list[ScheduleSummary]()
    if not run_time and not after[0]:
        found = [one for one in _declared(fan_out, policies) if one.name > after[1] and wanted.matches(one)]
    limit = limit or len(found) + PAGE_RUN_TIME_SCHEDULES
    if run_time is not False and len(found) <= limit:
        # One more than fits, to learn whether a page follows.
        found += _run_time(fan_out, wanted, after[1] if after[0] else None, limit - len(found) + 1)
    found.sort(key=_place)
    onward = write_cursor(_place(found[limit - 1])) if len(found) > limit else None
    return fan_out.page(map(schedule_info, found[:limit]), onward)


def ask_about(fan_out: FanOut, policies: Policies, operation: type[AboutSchedule], name: str) -> ScheduleInfo:
    resolved = ResolvedPolicies(policies)
    if (entry := resolved.schedules.get(check_name("schedule", name))) is not None:
        queue = resolved.queue_of(entry.job.as_enqueue())
        request = operation(name=name, policies_version=policies.version)
    else:
        queue, request = queue_of_run_time(fan_out, policies, name), operation(name=name, run_time=True)
    absences = {"UnknownSchedule": ScheduleNotFound}  # it was deleted or moved just now
    return schedule_info(fan_out.ask_home(queue, request, absences)[1])


def queue_of_run_time(fan_out: FanOut, policies: Policies, name: str) -> str:
    queues = locate(fan_out, [name])
    fan_out.require_all()
    if name not in queues:
        cure = suggestion(name, [entry.name for entry in policies.schedules]) or (
            "`pipeline config apply --app APP` publishes an app's schedules."
        )
        raise ScheduleNotFound(f"There is no schedule {name!r}. {cure}")
    return queues[name]


def locate(fan_out: FanOut, names: Iterable[str]) -> dict[str, str]:
    """The queues of those names that are run-time schedules, as far as their shards answer."""
    unasked, queues = defaultdict[int, list[str]](list), dict[str, str]()
    for name in names:
        unasked[fan_out.homes([name])[0]].append(name)
    for start in range(0, max(map(len, unasked.values()), default=0), MAX_LOCATED):
        parts = {shard: own[start : start + MAX_LOCATED] for shard, own in unasked.items()}
        for _, answer in fan_out.ask({shard: LocateSchedules(names=part) for shard, part in parts.items()}):
            queues |= answer.queues
    return queues


def is_declared(policies: Policies, name: str) -> bool:
    return any(entry.name == name for entry in policies.schedules)


def without_schedule(policies: Policies, name: str, actor: str, reason: str | None) -> Policies:
    kept = [entry for entry in policies.schedules if entry.name != name]
    return replace(policies, schedules=kept, applied_by=actor, applied_because=reason)


def _declared(fan_out: FanOut, policies: Policies) -> list[ScheduleSummary]:
    resolved = ResolvedPolicies(policies)
    shards = fan_out.homes(resolved.queue_of(entry.job.as_enqueue()) for entry in policies.schedules)
    pages = fan_out.ask_all(shards, ListSchedules(policies_version=policies.version))
    return [summary for _, page in pages for summary in page.schedules]


def _run_time(
    fan_out: FanOut, wanted: ScheduleFilter, after: str | None, count: int
) -> list[ScheduleSummary]:
    """Each shard's first `count` matches, among which are the first of all."""
    shards = set(fan_out.homes(None if wanted.queue is None else [wanted.queue])) - {*fan_out.missing_shards}
    unfinished = dict.fromkeys(shards, ListRunTimeSchedules(filter=wanted, limit=count, cursor=after))
    found: list[ScheduleSummary] = []
    while unfinished:
        asked, unfinished = unfinished, {}
        for shard, page in fan_out.ask(asked):
            found += page.schedules
            if page.cursor is not None and (lacking := asked[shard].limit - len(page.schedules)):
                unfinished[shard] = replace(asked[shard], limit=lacking, cursor=page.cursor)
    return found


def _place(schedule: ScheduleSummary) -> Place:
    return schedule.run_time, schedule.name


def _place_of(cursor: str | None) -> Place:
    try:
        return read_cursor(cursor, (False, ""), tuple[bool, str])
    except (BadRequest, TypeError):
        raise invalid_option("cursor", "that of the page before", cursor) from None
