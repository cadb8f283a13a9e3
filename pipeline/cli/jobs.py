"""`pipeline jobs`."""

import shlex
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Annotated

from cyclopts import App, Parameter

from pipeline.admin import Admin, Changes, MemberInfo, Page
from pipeline.base.checks import json_value
from pipeline.cli.filters import NO_FILTERS, FilterFlags
from pipeline.cli.flags import (
    ENVIRONMENT,
    Count,
    DryRun,
    Json,
    Switch,
    Target,
    UsageError,
    instant,
    json_argument,
    priority_of,
    usage,
)
from pipeline.cli.job_text import job_page, job_table, member_table
from pipeline.cli.output import print_json, remark, report, say, show
from pipeline.cli.reporting import YOU, Author, administering, report_changes, report_gaps
from pipeline.kinds.values import Retention, backoff_of

_TABLE_ROWS = 100
_JSON_PAGE_ROWS = 1_000

jobs = App(name="jobs", help="List, count and show jobs, change them by id or by filter, or signal a flow.")


@jobs.command(name="list", sort_key=0)
def list_jobs(
    *,
    limit: Count | None = None,
    newest: Switch = False,
    json: Json = False,
    filters: FilterFlags = NO_FILTERS,
    target: Target = ENVIRONMENT,
) -> int:
    """List jobs by queue and state. Ready ones come in the order in which they will start.

    Args:
        limit: The most to list. By default 100 in a table, and all as JSON lines.
        newest: List the newest first instead. No job is then missed or repeated if its state changes.
    """
    with administering(target) as admin:
        if json:
            for job in islice(admin.iter_jobs(newest=newest, **filters.keywords()), limit):
                print_json(job)
            return 0
        limit = limit or _TABLE_ROWS
        page = admin.jobs(limit=limit + 1, newest=newest, **filters.keywords())
    if page:
        show(job_table(page[:limit]))
    elif not page.missing_shards:
        say("No job matches. Completed jobs are not kept by default: `pipeline history` has them.")
    if len(page) > limit:
        remark(f"These are the first {limit:,}. For more, raise --limit or use --json.")
    return report_gaps(page)


@jobs.command(sort_key=1)
def count(*, json: Json = False, filters: FilterFlags = NO_FILTERS, target: Target = ENVIRONMENT) -> None:
    """Count the jobs that match."""
    with administering(target) as admin:
        found = admin.count(**filters.keywords())
    print_json({"count": found} if json else found)


@jobs.command(name="show", sort_key=2)
def show_job(
    id: str,
    /,
    *,
    queue: str | None = None,
    entry: Annotated[str | None, Parameter(metavar="NAME")] = None,
    raw_payload: Switch = False,
    json: Json = False,
    target: Target = ENVIRONMENT,
) -> None:
    """Show a job: why it waits, its payload, its errors, its result, and a flow's entries.

    Args:
        queue: Its queue, in case several have the id.
        entry: Print only this entry of a flow, as JSON, with its whole value.
        raw_payload: Write only its payload, byte for byte, to a pipe or a file.
    """
    if raw_payload and sys.stdout.isatty():
        raise UsageError("A raw payload could upset the terminal. Send it to a file or a pipe.")
    if raw_payload and entry is not None:
        raise UsageError("An entry has no payload. Give either --entry or --raw-payload.")
    with administering(target) as admin:
        if entry is not None:
            print_json(admin.entry(id, entry, queue))
        elif raw_payload:
            sys.stdout.buffer.write(admin.payload(id, queue))
        elif json:
            print_json(admin.job(id, queue))
        else:
            show(job_page(job := admin.job(id, queue)))
            if group := next((each for each in job.entries if each.sort == "group" and each.failed), None):
                command = shlex.join(["pipeline", "jobs", "members", job.id, group.name, "--failed"])
                remark(f"`{command}` lists the members that have failed.")


@jobs.command(sort_key=2.5)
def members(
    id: str,
    entry: str,
    /,
    *,
    failed: Switch = False,
    limit: Count | None = None,
    queue: str | None = None,
    json: Json = False,
    target: Target = ENVIRONMENT,
) -> None:
    """List the children in one entry of a flow, with their results or errors.

    Args:
        id: The flow's id.
        entry: The name of its group.
        failed: Only those that have ended, and not completed.
        limit: The most to list. By default 100 in a table, and all as JSON lines.
        queue: The flow's queue, in case several have the id.
    """
    with administering(target) as admin:
        ask = partial(admin.members, id, entry, queue, failed=failed)
        if json:
            for member in islice(_every_item(partial(ask, limit=_JSON_PAGE_ROWS)), limit):
                print_json(member)
            return
        page = ask(limit=limit or _TABLE_ROWS)
    if page:
        show(member_table(page))
    else:
        say("No member has failed." if failed else "It has no members.")
    if page.cursor is not None:
        remark(f"These are the first {len(page):,}. For more, raise --limit or use --json.")


def _every_item(ask: Callable[..., Page[MemberInfo]]) -> Iterator[MemberInfo]:
    yield from (page := ask())
    while page.cursor is not None:
        yield from (page := ask(cursor=page.cursor))


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Change:
    all: Switch = False
    """Change every job. It is required when there is no id and no filter."""

    dry_run: DryRun = False
    json: Json = False
    filters: FilterFlags = NO_FILTERS
    author: Author = YOU
    target: Target = ENVIRONMENT

    def run(self, method: Callable[..., Changes], ids: tuple[str, ...], done: str) -> int:
        """Fails if a job that was named by its id is not changed."""
        options = {**self.filters.keywords(), **({"id": ids} if ids else {})}
        if options.keys() <= {"ignore_case"} and not self.all:
            raise UsageError(
                "Name jobs by their ids, or with a filter such as --queue or --state. "
                "For every job of every queue pass --all, perhaps with --dry-run first."
            )
        options |= {"all": self.all, "dry_run": self.dry_run, "reason": self.author.reason}
        with administering(self.target, self.author) as admin:
            changes = report_changes(partial(method, admin, **options), done, self.json)
        return 1 if ids and (changes.skipped or changes.not_found) else 0


AS_GIVEN = Change()
Id = Annotated[str, Parameter(name="ID", help="The ids of the jobs, unless filters pick them.")]


@jobs.command(sort_key=3)
def retry(*ids: Id, change: Change = AS_GIVEN) -> int:
    """Give dead and cancelled jobs a fresh set of attempts."""
    return change.run(Admin.retry, ids, "retried")


@jobs.command(sort_key=4)
def run(*ids: Id, change: Change = AS_GIVEN) -> int:
    """End the wait of scheduled and retrying jobs."""
    return change.run(Admin.run_now, ids, "made ready")


@jobs.command(sort_key=5)
def cancel(*ids: Id, change: Change = AS_GIVEN) -> int:
    """Cancel unfinished jobs. Those that have run are rolled back."""
    return change.run(Admin.cancel, ids, "cancelled")


@jobs.command(sort_key=6)
def delete(*ids: Id, change: Change = AS_GIVEN) -> int:
    """Remove jobs in any state, with no rollback."""
    return change.run(Admin.delete, ids, "deleted")


@jobs.command(sort_key=7)
def edit(
    *ids: Id,
    priority: str | None = None,
    at: str | None = None,
    max_attempts: int | None = None,
    backoff: str | None = None,
    keep_completed: str | None = None,
    keep_dead: str | None = None,
    change: Change = AS_GIVEN,
) -> int:
    """Change jobs' priority, time, attempts, backoff or retention.

    Args:
        priority: high, normal, low, or a number from 0 (first) to 65535.
        at: When it may run: a time such as 2030-01-31T09:00Z, or a duration from now such as 15m.
        max_attempts: How many attempts it has, counting the first.
        backoff: Such as fixed:5s, linear:10s, exponential:base=2s,cap=5m or polynomial.
        keep_completed: Its retention if it completes, such as 24h.
        keep_dead: Its retention if it dies or is cancelled.
    """
    with usage():
        has_retention = (keep_completed, keep_dead) != (None, None)
        method = partial(
            Admin.edit,
            priority=priority_of(priority),
            at=None if at is None else instant("--at", at, future=True),
            max_attempts=max_attempts,
            backoff=backoff_of(backoff),
            retention=Retention(keep_completed, keep_dead) if has_retention else None,
        )
    if all(value is None for value in method.keywords.values()):
        raise UsageError(
            "Give a new --priority, --at, --max-attempts, --backoff, --keep-completed or --keep-dead."
        )
    return change.run(method, ids, "edited")


@jobs.command(sort_key=8)
def signal(
    id: str,
    event: str,
    value: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    /,
    *,
    queue: str | None = None,
    signal_id: str | None = None,
    json: Json = False,
    author: Author = YOU,
    target: Target = ENVIRONMENT,
) -> None:
    """Send a flow a signal, which one `receive` of the event takes, now or later.

    Args:
        id: The flow's id.
        event: The event's name.
        value: JSON, such as true or '"text"', or - to read it from stdin.
        queue: The flow's queue, in case several have the id.
        signal_id: A signal that is sent again with its id counts once.
    """
    with administering(target, author) as admin:
        parsed = None if value is None else json_value("the value", json_argument("the value", value))
        is_new = admin.signal(id, event, parsed, queue=queue, reason=author.reason, signal_id=signal_id)
    message = "The flow has accepted the signal." if is_new else "The flow had already accepted this signal."
    report(json, {"duplicate": not is_new}, message)
