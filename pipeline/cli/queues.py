"""`pipeline queues`."""

import shlex
from collections.abc import Mapping, Sequence
from datetime import timedelta
from functools import partial

from cyclopts import App
from rich.text import Text

from pipeline.admin import QueueInfo
from pipeline.cli.flags import ENVIRONMENT, DryRun, Json, Target
from pipeline.cli.output import (
    STATE_STYLES,
    Cell,
    cell,
    counted,
    print_json,
    remark,
    report,
    roughly,
    say,
    table,
)
from pipeline.cli.reporting import YOU, Author, administering, report_changes, report_page
from pipeline.cli.tables import Table
from pipeline_state.records.answers import about_pause
from pipeline_state.records.jobs import JobState
from pipeline_state.records.lifecycle import STATES

queues = App(name="queues", help="List queues with their counts, or pause, resume, purge or delete one.")


@queues.default
def list_queues(*, json: Json = False, target: Target = ENVIRONMENT) -> int:
    with administering(target) as admin:
        page = admin.queues()
    status = report_page(page, queue_table, "There are no queues yet. A job or a worker creates one.", json)
    if not json and (unserved := [queue.name for queue in page if lacks_worker(queue)]):
        flag = shlex.quote(",".join(unserved))
        remark(
            f"No worker serves {', '.join(unserved)}. Start one with `pipeline worker APP --queues {flag}`."
        )
    for queue in () if json else page:
        if queue.paused_at is not None:
            pause = about_pause(queue.paused_at, queue.paused_by, queue.pause_reason)
            remark(f"Queue {queue.name!r} is paused{pause}.")
    return status


@queues.command(sort_key=0)
def pause(name: str, /, *, json: Json = False, author: Author = YOU, target: Target = ENVIRONMENT) -> None:
    """Start no more of a queue's jobs. It still takes new ones, and those that workers have go on."""
    with administering(target, author) as admin:
        queue = admin.pause_queue(name, reason=author.reason)
    held = queue.running + queue.offered
    aside = f" Workers still have {counted(held, 'job')}." if held else ""
    report(json, queue, f"Queue {queue.name!r} is paused.{aside}")


@queues.command(sort_key=1)
def resume(name: str, /, *, json: Json = False, author: Author = YOU, target: Target = ENVIRONMENT) -> None:
    """Let a paused queue's jobs start again."""
    with administering(target, author) as admin:
        queue = admin.resume_queue(name, reason=author.reason)
    report(json, queue, f"Queue {queue.name!r} is resumed, with {counted(queue.ready, 'job')} ready.")


@queues.command(sort_key=2)
def purge(
    name: str,
    /,
    *,
    dry_run: DryRun = False,
    json: Json = False,
    author: Author = YOU,
    target: Target = ENVIRONMENT,
) -> None:
    """Delete a queue's scheduled, ready and retrying jobs, but no flow that has begun."""
    with administering(target, author) as admin:
        change = partial(admin.purge_queue, name, dry_run=dry_run, reason=author.reason)
        report_changes(change, "deleted", json)


@queues.command(sort_key=3)
def delete(
    name: str,
    /,
    *,
    dry_run: DryRun = False,
    json: Json = False,
    author: Author = YOU,
    target: Target = ENVIRONMENT,
) -> None:
    """Delete a queue with all its jobs. Its next job or worker creates it anew, so stop those first."""
    with administering(target, author) as admin:
        jobs = admin.count(queue=name)
        workers = admin.queue(name).workers
        is_gone = not dry_run and admin.delete_queue(name, reason=author.reason, wait="10s")
    if json:
        print_json({"name": name, "jobs": jobs, "deleted": is_gone, "dry_run": dry_run})
    else:
        verdict = "would be deleted" if dry_run else "is deleted" if is_gone else "is being deleted"
        say(f"Queue {name!r} {verdict}, with {counted(jobs, 'job')}.")
        if workers:
            remark(f"It has {counted(workers, 'worker')}, so it comes back, empty and not paused.")


def lacks_worker(queue: QueueInfo) -> bool:
    return queue.startable > 0 and not queue.workers


def queue_table(
    found: Sequence[QueueInfo], states: Sequence[JobState] = STATES, rates: Mapping[str, float] | None = None
) -> Table:
    """`rates` adds a column: jobs completed in a second, by queue."""
    headings = ["QUEUE", *(state.upper() for state in states), "WAIT", "WORKERS"]
    rows = [_row(queue, states) for queue in found]
    if rates is not None:
        headings.append("DONE/S")
        for queue, row in zip(found, rows, strict=True):
            row.append(f"{rates[queue.name]:,.1f}" if queue.name in rates else None)
    unused = [state.upper() for state in reversed(states) if not any(getattr(each, state) for each in found)]
    rare = [heading for heading in unused if heading not in ("READY", "RUNNING", "DEAD")]
    spare = dict.fromkeys(heading for heading in (*rare, "CANCELLED", "COMPLETED") if heading in headings)
    return table(headings, rows, right=headings[1:], spare=list(spare))


def _row(queue: QueueInfo, states: Sequence[JobState]) -> list[Cell]:
    condition = " (deleting)" if queue.closing else " (paused)" * queue.paused
    wait_ms = queue.longest_wait_ms
    return [
        cell(queue.name, "bold") + Text(condition, "yellow"),
        *(cell(getattr(queue, state), STATE_STYLES[state]) for state in states),
        None if wait_ms is None else roughly(timedelta(milliseconds=wait_ms)),
        Text("0", "bold red") if lacks_worker(queue) else queue.workers,
    ]
