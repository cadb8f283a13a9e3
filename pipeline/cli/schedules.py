"""`pipeline schedules`."""

from collections.abc import Sequence
from typing import Any

from cyclopts import App
from rich.text import Text

from pipeline.admin import Admin, Page, ScheduleInfo
from pipeline.admin.schedules import is_declared
from pipeline.base.durations import describe
from pipeline.cli.flags import ENVIRONMENT, Count, Json, Switch, Target
from pipeline.cli.output import (
    STATE_STYLES,
    Cell,
    cell,
    relative,
    remark,
    report,
    table,
    warn,
)
from pipeline.cli.reporting import YOU, Author, administering, report_page
from pipeline.cli.tables import Table
from pipeline.errors import PipelineError

_NONE = "There are no schedules. `pipeline config apply --app APP` publishes those of a file and an app."
_JSON_PAGE = 1000

schedules = App(
    name="schedules", help="List schedules with their ticks, or pause, resume, run or delete one."
)


@schedules.default
def list_schedules(
    *,
    prefix: str | None = None,
    queue: str | None = None,
    type: str | None = None,
    paused: Switch = False,
    declared: Switch = False,
    run_time: Switch = False,
    limit: Count | None = None,
    json: Json = False,
    target: Target = ENVIRONMENT,
) -> int:
    """List the declared schedules by name, and then the run-time ones.

    Args:
        prefix: Only those whose name begins with this.
        queue: Only those whose job goes to this queue.
        type: Only those whose job has this type.
        paused: Only the paused ones.
        declared: Only those of the policies.
        run_time: Only those that were put at run time.
        limit: The most to list. By default a table has 100 run-time ones, and JSON has all.
    """
    filters: dict[str, Any] = {"prefix": prefix, "queue": queue, "type": type, "paused": paused or None}
    filters["run_time"] = None if declared == run_time else run_time
    with administering(target) as admin:
        page = _all(admin, filters) if json and limit is None else admin.schedules(limit=limit, **filters)
    is_filtered = any(value is not None for value in filters.values())
    status = report_page(page, _schedule_table, "No schedule matches." if is_filtered else _NONE, json)
    for schedule in () if json else page:
        if schedule.last_rejection is not None:
            warn(f"The last job of {schedule.name!r} was rejected: {schedule.last_rejection}")
    if page.cursor is not None and not json:
        remark(f"These are the first {len(page):,}. For more, filter, raise --limit or use --json.")
    return status


@schedules.command(sort_key=0)
def pause(name: str, /, *, json: Json = False, author: Author = YOU, target: Target = ENVIRONMENT) -> None:
    """Make no jobs until it is resumed. An apply does not resume it."""
    with administering(target, author) as admin:
        schedule = admin.pause_schedule(name, reason=author.reason)
    report(json, schedule, f"Schedule {schedule.name!r} is paused.")


@schedules.command(sort_key=1)
def resume(name: str, /, *, json: Json = False, author: Author = YOU, target: Target = ENVIRONMENT) -> None:
    """Go on from its next tick. The ticks of the pause are not made up."""
    with administering(target, author) as admin:
        schedule = admin.resume_schedule(name, reason=author.reason)
    tick = relative(schedule.next_at)
    report(json, schedule, f"Schedule {schedule.name!r} is resumed. Its next tick is {tick}.")


@schedules.command(sort_key=2)
def run(name: str, /, *, json: Json = False, author: Author = YOU, target: Target = ENVIRONMENT) -> None:
    """Make its job now. Its next tick stays."""
    with administering(target, author) as admin:
        schedule = admin.run_schedule(name, reason=author.reason)
    if schedule.last_rejection is not None:
        raise PipelineError(f"The job of schedule {name!r} was rejected: {schedule.last_rejection}")
    report(json, schedule, f"Schedule {schedule.name!r} has enqueued job {schedule.last_job_id}.")


@schedules.command(sort_key=3)
def delete(name: str, /, *, json: Json = False, author: Author = YOU, target: Target = ENVIRONMENT) -> None:
    """Delete it, from the policies if it is declared. The jobs that it has made go on."""
    with administering(target, author) as admin:
        was_declared = is_declared(admin.policies(), name)
        admin.delete_schedule(name, reason=author.reason)
    report(json, {"name": name, "deleted": True}, f"Schedule {name!r} is deleted.")
    if was_declared and not json:
        remark("Remove its declaration too, or the next apply brings it back.")


def _all(admin: Admin, filters: dict[str, Any]) -> Page[ScheduleInfo]:
    found = page = admin.schedules(limit=_JSON_PAGE, **filters)
    while page.cursor is not None:
        page = admin.schedules(limit=_JSON_PAGE, cursor=page.cursor, **filters)
        found += page
        if page.missing_shards:
            found.missing_shards, found.problem = page.missing_shards, page.problem
    return found


def _schedule_table(found: Sequence[ScheduleInfo]) -> Table:
    headings = ("SCHEDULE", "WHEN", "TYPE", "QUEUE", "NEXT", "LAST", "LAST JOB", "MADE BY")
    return table(headings, list(map(_row, found)), spare=["MADE BY", "QUEUE", "LAST JOB"])


def _row(schedule: ScheduleInfo) -> list[Cell]:
    every_ms, state = schedule.every_ms, schedule.last_job_state
    outcome = None if state is None else cell(state, STATE_STYLES[state])
    return [
        cell(schedule.name, "bold"),
        f"{schedule.cron} ({schedule.zone})" if every_ms is None else f"every {describe(every_ms)}",
        schedule.type,
        schedule.queue,
        Text("paused", "yellow") if schedule.paused else relative(schedule.next_at),
        relative(schedule.last_at),
        outcome if schedule.last_rejection is None else Text("rejected", "red"),
        "put" if schedule.run_time else "apply",
    ]
